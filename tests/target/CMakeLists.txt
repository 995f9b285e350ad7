if(WIN32)
    bks_test_program(minidump_crasher minidump_crasher.c
                     ${PROJECT_SOURCE_DIR}/examples/crash_reporter/reporter.c)
    target_link_libraries(minidump_crasher PRIVATE dbghelp)
    return()
endif()
bks_test_program(minidump_mutate minidump_mutate.c)
bks_test_program(target_probe target_probe.c)
bks_test_program(target_jit jit_scenes.c)
bks_test_program(target_abuse target_abuse.c)
target_link_libraries(target_abuse PRIVATE test_faults)

# The tests build these in many ways. This build is for the warnings and the linter.
add_library(target_scenes OBJECT blocked.c scenes.c crossing_scenes.c through.c)
target_compile_options(target_scenes PRIVATE -Wall -Wextra -O0 $<$<BOOL:${BKS_WERROR}>:-Werror>)
