if(NOT COMMAND bks_add_lli OR NOT TARGET backstair::libdw)
    return()
endif()
enable_language(CXX)

add_library(llvm_probe SHARED probe.c probe_exceptions.cpp)
target_link_libraries(llvm_probe PRIVATE backstair::backstair backstair::libdw)
bks_set_warnings(llvm_probe)

set(lli ${PROJECT_SOURCE_DIR}/tools/lli)
foreach(release ${BKS_LLVM_RELEASES})
    bks_add_lli(backstair-lli-${release} backstair::llvm-${release})

    # Not bks_unit_test(): that links a second, static copy of the core.
    set(name test_llvm_engines_${release})
    add_executable(${name} test_engines.c ${lli}/engine.c)
    target_include_directories(${name} PRIVATE ${lli} ${PROJECT_SOURCE_DIR}/tests)
    target_link_libraries(${name} PRIVATE backstair::llvm-${release} ${CMOCKA_LIBRARY}
                          Threads::Threads)
    target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-deprecated-declarations)
    add_test(NAME ${name} COMMAND ${name})
endforeach()
