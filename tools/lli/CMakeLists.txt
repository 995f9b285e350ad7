if(NOT TARGET backstair::llvm OR NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()

# The tests also build it against the other releases of LLVM.
function(bks_add_lli name adapter)
    file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/*.c)
    add_executable(${name} ${sources})
    target_link_libraries(${name} PRIVATE ${adapter} ${CMAKE_DL_LIBS})
    # Programs may call whatever the process has loaded.
    target_link_options(${name} PRIVATE LINKER:--no-as-needed)
    target_link_libraries(${name} PRIVATE m)
    if(TARGET backstair::libdw)
        target_link_libraries(${name} PRIVATE backstair::libdw)
        target_compile_definitions(${name} PRIVATE HAVE_LIBDW)
    endif()
    # LLVM 22 deprecates a parser whose replacement the older releases lack.
    target_compile_options(${name} PRIVATE -Wno-deprecated-declarations)
    bks_set_warnings(${name})
endfunction()

bks_add_lli(backstair_lli backstair::llvm)
set_target_properties(backstair_lli PROPERTIES OUTPUT_NAME backstair-lli)
