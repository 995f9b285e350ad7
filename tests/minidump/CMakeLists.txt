if(WIN32)
    bks_test_program(minidump_crasher crasher.c ../pdb/load.c
                     ${PROJECT_SOURCE_DIR}/examples/crash_reporter/reporter.c)
    target_link_libraries(minidump_crasher PRIVATE dbghelp)
    return()
endif()
bks_test_program(minidump_mutate mutate.c)
