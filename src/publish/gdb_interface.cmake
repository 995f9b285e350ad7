# publish/linux/gdb_symbols.c says why its symbols stay out of the shared library.
if(BKS_HOST_OS STREQUAL "linux")
    set(symbols publish/linux/gdb_symbols.c)
    get_target_property(object_sources backstair_objects SOURCES)
    list(FILTER object_sources EXCLUDE REGEX "/gdb_(no_)?symbols\\.c$")
    set_target_properties(backstair_objects PROPERTIES SOURCES "${object_sources}")

    add_library(backstair_gdb SHARED ${symbols})
    set_target_properties(backstair_gdb PROPERTIES OUTPUT_NAME backstair-gdb
                          VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
    target_include_directories(backstair_gdb PRIVATE ${PROJECT_SOURCE_DIR}/include .)
    bks_set_warnings(backstair_gdb)
    add_dependencies(backstair_shared backstair_gdb)

    target_sources(backstair_shared PRIVATE publish/linux/gdb_no_symbols.c)
    target_sources(backstair_static PRIVATE ${symbols})
    target_include_directories(backstair_static PRIVATE .)
endif()
