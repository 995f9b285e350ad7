if(NOT COMMAND bks_add_lli)
    return()
endif()

foreach(release ${BKS_LLVM_RELEASES})
    bks_add_lli(backstair-lli-${release} backstair::llvm-${release})
endforeach()
