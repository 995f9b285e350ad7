if(NOT BKS_ITANIUM)
    set_target_properties(${fuzzer} PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
