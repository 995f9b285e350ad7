target_link_options(${fuzzer} PRIVATE LINKER:--wrap=bks_os_copy_file,--wrap=bks_os_unmap_file)
