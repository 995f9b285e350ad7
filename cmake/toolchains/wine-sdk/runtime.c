/* The parts of Microsoft's C runtime that are linked into each image, over ucrtbase.dll. Each PART
 * becomes an object of its own, so that a DLL does not ask for main(). */
#define atexit imported_atexit /* Wine declares it so, and a definition would then be exported */
#include <process.h>
#include <stdlib.h>
#include <windows.h>
#undef atexit

void run_constructors(void);
void run_destructors(void);

#if defined(PART_COMMON)

#pragma comment(lib, "ucrtbase")
#pragma comment(lib, "kernel32")
#pragma comment(lib, "ntdll") /* for __chkstk */

/* The linker sorts these sections by name, around those of the program. */
#pragma section(".CRT$XCA", read)
#pragma section(".CRT$XCZ", read)
__declspec(allocate(".CRT$XCA")) static const _PVFV first_constructor = NULL;
__declspec(allocate(".CRT$XCZ")) static const _PVFV last_constructor = NULL;
__declspec(dllimport) void _initterm(const _PVFV *first, const _PVFV *last);

static _onexit_table_t destructors;

void run_constructors(void) {
    _initialize_onexit_table(&destructors);
    _initterm(&first_constructor, &last_constructor);
}

void run_destructors(void) { _execute_onexit_table(&destructors); }

int atexit(void (*function)(void)) {
    return _register_onexit_function(&destructors, (_onexit_t)function);
}

/* lld-link would make this pointer itself, but under /opt:ref drop the function that it points to.
 */
int (*const atexit_pointer)(void (*)(void)) __asm__("__imp_atexit") = atexit;

#pragma section(".tls", read, write)
#pragma section(".tls$ZZZ", read, write)
__declspec(allocate(".tls")) static char tls_start;
__declspec(allocate(".tls$ZZZ")) static char tls_end;
ULONG _tls_index;
const IMAGE_TLS_DIRECTORY64 _tls_used = {.StartAddressOfRawData = (ULONG_PTR)&tls_start,
                                         .EndAddressOfRawData = (ULONG_PTR)&tls_end,
                                         .AddressOfIndex = (ULONG_PTR)&_tls_index};

/* It is not random, so it catches accidents alone. */
ULONG_PTR __security_cookie = 0x2b992ddfa233;

void __security_check_cookie(ULONG_PTR cookie) {
    if (cookie != __security_cookie)
        __fastfail(FAST_FAIL_STACK_COOKIE_CHECK_FAILURE);
}

int _fltused;

/* The description of each C++ type that is thrown points here, and nothing calls through it. */
void *const type_info_methods __asm__("??_7type_info@@6B@") = NULL;

#elif defined(PART_PROGRAM)

int main(int count, char **arguments, char **environment);

void mainCRTStartup(void) {
    _configure_narrow_argv(_crt_argv_unexpanded_arguments);
    _initialize_narrow_environment();
    _crt_atexit(run_destructors);
    run_constructors();
    exit(main(*__p___argc(), *__p___argv(), _get_initial_narrow_environment()));
}

#elif defined(PART_DLL)

BOOL WINAPI DllMain(HINSTANCE image, DWORD reason, void *reserved);

BOOL WINAPI _DllMainCRTStartup(HINSTANCE image, DWORD reason, void *reserved) {
    if (reason == DLL_PROCESS_ATTACH)
        run_constructors();
    BOOL result = DllMain(image, reason, reserved);
    if (reason == DLL_PROCESS_DETACH)
        run_destructors();
    return result;
}

#elif defined(PART_DLL_MAIN)

BOOL WINAPI DllMain(HINSTANCE image, DWORD reason, void *reserved) { return TRUE; }

#endif
