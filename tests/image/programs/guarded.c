/* A handler's table of scopes holds RVAs that only the object's relocations reveal. */
typedef int handler(void *record, void *frame, void *context, void *dispatch);

static handler *system_handler;

/* It comes first so that its RVA is 0, which is as good as any other. */
int __C_specific_handler(void *record, void *frame, void *context, void *dispatch) {
    return system_handler(record, frame, context, dispatch);
}

#ifdef _MSC_VER
int guarded(handler *real, int (*thrower)(void), int code) {
    system_handler = real;
    __try {
        return thrower();
    } __except ((int)_exception_code() == code) {
        return -code;
    }
}
#endif
