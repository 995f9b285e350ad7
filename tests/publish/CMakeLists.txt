if(NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
bks_unit_test(test_frames test_frames.c)
bks_unit_test(test_descriptions test_descriptions.c)
bks_unit_test(test_exhaustion test_exhaustion.c)
bks_unit_test(test_running test_running.c)
if(TARGET test_exhaustion)
    target_link_options(test_exhaustion PRIVATE
        LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=mmap,--wrap=mremap,--wrap=mprotect)
endif()

if(NOT BKS_HOST_CPU STREQUAL "x86_64")
    return()
endif()
enable_language(CXX)

# At -O2 gcc splits off cold code, and lldb 19 cannot unwind such a function.
add_compile_options(-O1)
add_library(thrower OBJECT ../support/thrower.cpp)

bks_test_program(jit_host host.c)
target_link_libraries(jit_host PRIVATE expression_compiler thrower)
bks_test_program(jit_shapes shapes.c)
bks_test_program(jit_scenes scenes.c)

bks_test_program(jit_throws throws.c)
target_link_libraries(jit_throws PRIVATE thrower)
if(NOT BKS_SANITIZE)
    bks_test_program(jit_throws_static_gcc throws.c)
    target_link_libraries(jit_throws_static_gcc PRIVATE thrower)
    target_link_options(jit_throws_static_gcc PRIVATE -static-libgcc -static-libstdc++)
endif()
