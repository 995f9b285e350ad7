if(NOT BKS_HOST_CPU STREQUAL "aarch64")
    return()
endif()
bks_test_program(trapped trapped_aarch64.c frames_aarch64.S)
