# What `cmake --install` puts in place, for the parts that were built.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/backstair)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})

set_target_properties(backstair_shared PROPERTIES EXPORT_NAME backstair)
set_target_properties(backstair_static PROPERTIES EXPORT_NAME static)
if(TARGET backstair_llvm)
    set_target_properties(backstair_llvm PROPERTIES EXPORT_NAME llvm)
    set_target_properties(backstair_llvm_static PROPERTIES EXPORT_NAME llvm_static)
endif()

foreach(part shared static llvm llvm_static libdw kernel)
    if(TARGET backstair_${part})
        set_target_properties(backstair_${part} PROPERTIES INSTALL_RPATH $ORIGIN
                              INSTALL_RPATH_USE_LINK_PATH ON)
        install(TARGETS backstair_${part} EXPORT backstair)
    endif()
endforeach()
if(TARGET backstair_gdb)
    install(TARGETS backstair_gdb LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
foreach(part command lli)
    if(TARGET backstair_${part})
        set_target_properties(backstair_${part} PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib}
                              INSTALL_RPATH_USE_LINK_PATH ON)
        install(TARGETS backstair_${part})
    endif()
endforeach()
install(DIRECTORY include/backstair TYPE INCLUDE)
install(DIRECTORY docs/ TYPE DOC)
install(FILES LICENSE TYPE DOC)

install(EXPORT backstair NAMESPACE backstair:: FILE backstair-targets.cmake
        DESTINATION ${package_folder})
write_basic_package_version_file(backstair-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/backstair-config.cmake ${PROJECT_BINARY_DIR}/backstair-config-version.cmake
        DESTINATION ${package_folder})
configure_file(cmake/backstair.pc.in backstair.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/backstair.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
