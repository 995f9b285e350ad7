if(NOT WIN32)
    return()
endif()
bks_test_program(windows_memory memory.c)
