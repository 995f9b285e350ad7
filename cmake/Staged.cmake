# CPack runs this on the installed files, just before it packs them.

# CPACK_STRIP_FILES passes over archives, whose debug sections name the folders of the build.
file(GLOB_RECURSE archives ${CPACK_TEMPORARY_DIRECTORY}/*.a)
list(FILTER archives EXCLUDE REGEX "\\.dll\\.a$")
if(archives AND CPACK_BKS_STRIP)
    execute_process(COMMAND ${CPACK_BKS_STRIP} --strip-debug ${archives} COMMAND_ERROR_IS_FATAL ANY)
endif()

if(CPACK_GENERATOR STREQUAL "DEB")
    set(share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)
    file(GLOB pages ${share}/man/man1/*.1)
    if(pages)
        execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
    endif()
    if(EXISTS ${share}/doc/backstair/LICENSE)
        file(COPY_FILE ${share}/doc/backstair/LICENSE ${share}/doc/backstair/copyright)
    endif()
    # Debian's zsh looks in site-functions only under /usr/local.
    if(EXISTS ${share}/zsh/site-functions)
        file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
    endif()
    # Folders would keep the umask of whoever runs CPack.
    execute_process(COMMAND chmod -R go-w,a+rX ${CPACK_TEMPORARY_DIRECTORY}
                    COMMAND_ERROR_IS_FATAL ANY)
endif()
