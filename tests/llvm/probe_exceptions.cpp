extern "C" void probe_throw() { throw 99; }

extern "C" int probe_catch(int (*body)(int), int argument) {
    try {
        return body(argument);
    } catch (int thrown) {
        return thrown;
    }
}
