/* A handler's table of scopes holds RVAs that only the object's relocations reveal. */
typedef int handler(void *record, void *frame, void *context, void *dispatch);

static handler *system_handler;

int guarded(handler *real, int (*thrower)(void), int code) {
    system_handler = real;
    __try {
        return thrower();
    } __except ((int)_exception_code() == code) {
        return -code;
    }
}

int __C_specific_handler(void *record, void *frame, void *context, void *dispatch) {
    return system_handler(record, frame, context, dispatch);
}
