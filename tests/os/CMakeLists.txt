if(BKS_HOST_OS STREQUAL "linux" AND BKS_HOST_CPU STREQUAL "x86_64")
    bks_test_program(denied denied.c)
endif()
