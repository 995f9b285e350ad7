bks_fuzzer_needs(standin_lookup)
set(standin ${PROJECT_SOURCE_DIR}/adapters/libunwind)
target_sources(${fuzzer} PRIVATE ${standin}/dynamic.c ${standin}/files.c ${standin}/names.c)
target_include_directories(${fuzzer} PRIVATE ${standin})
