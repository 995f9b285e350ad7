# CPack runs this on the installed files, just before it packs them.

# CPACK_STRIP_FILES passes over archives, whose debug sections name the folders of the build.
file(GLOB_RECURSE archives ${CPACK_TEMPORARY_DIRECTORY}/*.a)
list(FILTER archives EXCLUDE REGEX "\\.dll\\.a$")
if(archives AND CPACK_BKS_STRIP)
    execute_process(COMMAND ${CPACK_BKS_STRIP} --strip-debug ${archives} COMMAND_ERROR_IS_FATAL ANY)
endif()

if(CPACK_GENERATOR STREQUAL "DEB")
    file(GLOB pages ${CPACK_TEMPORARY_DIRECTORY}/*/usr/share/man/man1/*.1)
    if(pages)
        execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
    endif()
    foreach(component ${CPACK_COMPONENTS_ALL})
        string(REPLACE _ - package ${component})
        set(doc ${CPACK_TEMPORARY_DIRECTORY}/${component}/usr/share/doc/${package})
        configure_file(${CPACK_BKS_LICENSE} ${doc}/copyright COPYONLY)
    endforeach()
    # Debian's zsh looks in site-functions only under /usr/local.
    set(zsh ${CPACK_TEMPORARY_DIRECTORY}/backstair/usr/share/zsh)
    if(EXISTS ${zsh}/site-functions)
        file(RENAME ${zsh}/site-functions ${zsh}/vendor-completions)
    endif()
    # Folders would keep the umask of whoever runs CPack.
    execute_process(COMMAND chmod -R go-w,a+rX ${CPACK_TEMPORARY_DIRECTORY}
                    COMMAND_ERROR_IS_FATAL ANY)
endif()
