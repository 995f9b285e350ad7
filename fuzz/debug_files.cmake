bks_fuzzer_needs(backstair_libdw)
include(containers/containers.cmake)
bks_fuzzer_embeds(backstair_libdw)
