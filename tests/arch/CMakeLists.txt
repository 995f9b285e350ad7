if(NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
bks_test_program(epilogue_judge epilogue_judge.c)
