/* ffi_call() returns with another SP than it was called with, as its table says. Its callee here
 * leaves libffi for a trampoline and comes back in by a jump. */
#include <ffi.h>
#include <stdio.h>

static void bound(ffi_cif *type, void *result, void **arguments, void *context) {
    (void)type, (void)arguments;
    *(ffi_arg *)result = puts(context) < 0;
}

int main(void) {
    ffi_cif type;
    ffi_arg result;
    void *code;
    ffi_prep_cif(&type, FFI_DEFAULT_ABI, 0, &ffi_type_sint, NULL);
    ffi_closure *closure = ffi_closure_alloc(sizeof *closure, &code);
    ffi_prep_closure_loc(closure, &type, bound, "finished", code);
    ffi_call(&type, FFI_FN(code), &result, NULL);
    return (int)result;
}
