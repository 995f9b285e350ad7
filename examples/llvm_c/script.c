/* clang --target=x86_64-pc-windows-msvc -g -S -emit-llvm script.c && example-llvm-c script.ll */
void print_stack(void);

static int twice(int value) {
    print_stack();
    return 2 * value;
}

int run(void) {
    /* A debugger can stop on this line. */
    return twice(20) + 2;
}
