# For the NAME.cmake of a target that reads a container; see sandbox.h.
if(NOT TARGET fuzz_containers)
    add_library(fuzz_containers OBJECT containers/checks.c containers/mutator.c containers/sandbox.c)
    target_link_libraries(fuzz_containers PUBLIC backstair_static)
    target_link_options(fuzz_containers INTERFACE
        LINKER:--wrap=bks_os_map_file,--wrap=bks_os_unmap_file,--wrap=bks_os_each_spelling
        LINKER:--wrap=bks_os_copy_file,--wrap=stat,--wrap=realpath)
endif()
target_link_libraries(${fuzzer} PRIVATE fuzz_containers)

# Links an adapter's objects, since the linker cannot redirect the calls of a shared library.
function(bks_fuzzer_embeds adapter)
    get_target_property(libraries ${adapter} LINK_LIBRARIES)
    list(FILTER libraries EXCLUDE REGEX "backstair")
    target_link_libraries(${fuzzer} PRIVATE ${libraries})
    target_sources(${fuzzer} PRIVATE $<TARGET_OBJECTS:${adapter}>)
    target_include_directories(${fuzzer} PRIVATE $<TARGET_PROPERTY:${adapter},SOURCE_DIR>)
endfunction()
