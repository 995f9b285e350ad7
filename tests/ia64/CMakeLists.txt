if(BKS_ITANIUM)
    bks_test_program(ia64_probe probe.c)
endif()
