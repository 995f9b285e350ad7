if(NOT BKS_HOST_OS STREQUAL "linux" OR NOT BKS_HOST_CPU STREQUAL "x86_64")
    return()
endif()
# UBSan looks for a signature before a function, where generated code may have no memory.
add_compile_options($<$<C_COMPILER_ID:Clang>:-fno-sanitize=function>)
bks_test_program(shared_object_scenes scenes.c)
set_target_properties(shared_object_scenes PROPERTIES ENABLE_EXPORTS ON)
