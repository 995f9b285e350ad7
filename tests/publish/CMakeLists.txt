if(NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
bks_unit_test(test_exhaustion test_exhaustion.c)
if(TARGET test_exhaustion)
    target_link_libraries(test_exhaustion PRIVATE test_faults)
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
bks_test_program(jit_scenes scenes.c)

bks_test_program(jit_throws throws.c)
target_link_libraries(jit_throws PRIVATE thrower)
if(NOT BKS_SANITIZE)
    bks_test_program(jit_throws_static_gcc throws.c)
    target_link_libraries(jit_throws_static_gcc PRIVATE thrower)
    target_link_options(jit_throws_static_gcc PRIVATE -static-libgcc -static-libstdc++)
endif()
