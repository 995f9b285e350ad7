bks_test_program(object_loader loader.c)
# UBSan looks for a signature before a function, where generated code may have no memory.
target_compile_options(object_loader PRIVATE $<$<C_COMPILER_ID:Clang>:-fno-sanitize=function>)
