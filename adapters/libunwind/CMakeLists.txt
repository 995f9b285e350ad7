if(NOT (BKS_HOST_OS STREQUAL "linux" AND BKS_HOST_CPU STREQUAL "x86_64"))
    return()
endif()
bks_report_part("the libunwind stand-in" ON "")

set(built ${PROJECT_BINARY_DIR}/lib/backstair/compat)
set(installed ${CMAKE_INSTALL_LIBDIR}/backstair/compat)

find_library(BKS_lzma_LIBRARY lzma)
find_path(BKS_lzma_INCLUDE lzma.h)
set(has_lzma OFF)
if(BKS_lzma_LIBRARY AND BKS_lzma_INCLUDE)
    set(has_lzma ON)
endif()
bks_report_part("MiniDebugInfo in the stand-in" ${has_lzma} liblzma-dev)

function(bks_standin_compile target)
    if(has_lzma)
        target_link_libraries(${target} PRIVATE ${BKS_lzma_LIBRARY})
        target_include_directories(${target} SYSTEM PRIVATE ${BKS_lzma_INCLUDE})
        target_compile_definitions(${target} PRIVATE HAVE_LZMA)
    endif()
    target_link_libraries(${target} PRIVATE backstair::backstair backstair_private Threads::Threads
                          ${CMAKE_DL_LIBS})
    set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
    target_compile_options(${target} PRIVATE -fno-strict-aliasing -fno-plt)
    bks_set_warnings(${target})
endfunction()

add_library(standin_lookup OBJECT describe.c files.c names.c)
add_library(standin_cursors OBJECT constants.c context_x86_64.S cursor.c local.c remote.c space.c)
bks_standin_compile(standin_lookup)
bks_standin_compile(standin_cursors)

# Makes lib<name>.so.<soversion>, with the exports of <name>.map, and <package>.pc.
function(bks_standin name soversion package requires)
    set(target standin_${name})
    set(exports ${CMAKE_CURRENT_SOURCE_DIR}/${name}.map)
    add_library(${target} SHARED ${ARGN} $<TARGET_OBJECTS:standin_lookup>)
    bks_standin_compile(${target})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion}
                          LIBRARY_OUTPUT_DIRECTORY ${built} LINK_DEPENDS ${exports}
                          INSTALL_RPATH "$ORIGIN;$ORIGIN/../..")
    # Lazy binding would run the dynamic linker in a signal handler.
    target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-z,now
                        LINKER:-Bsymbolic-functions)
    configure_file(standin.pc.in ${built}/pkgconfig/${package}.pc @ONLY)
    if(BKS_INSTALL)
        install(TARGETS ${target} LIBRARY DESTINATION ${installed})
        install(FILES ${built}/pkgconfig/${package}.pc DESTINATION ${installed}/pkgconfig)
    endif()
endfunction()

bks_standin(unwind 8 libunwind "" dynamic.c exceptions_x86_64.S
            $<TARGET_OBJECTS:standin_cursors>)
bks_standin(unwind-x86_64 8 libunwind-generic libunwind $<TARGET_OBJECTS:standin_cursors>)
bks_standin(unwind-ptrace 0 libunwind-ptrace libunwind-generic ptrace.c)

# Programs may count on libunwind to supply _Unwind_*, and on one library to load the other.
target_link_libraries(standin_unwind PRIVATE -Wl,--no-as-needed gcc_s)
target_link_libraries(standin_unwind-x86_64 PRIVATE -Wl,--no-as-needed standin_unwind)

file(CREATE_LINK libunwind-x86_64.so ${built}/libunwind-generic.so SYMBOLIC)
if(BKS_INSTALL)
    install(FILES ${built}/libunwind-generic.so DESTINATION ${installed})
endif()

add_custom_target(standin DEPENDS standin_unwind standin_unwind-x86_64 standin_unwind-ptrace)
