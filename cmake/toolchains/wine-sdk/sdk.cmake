# Stands in for Microsoft's SDK with Debian's libwine-dev, and adds what that lacks: start-up code
# and a few declarations. There is no C++ library, and /MT too uses ucrtbase.dll.
# Sets bks_compile_flags and bks_link_flags.
set(BKS_WINE_HEADERS /usr/include/wine/wine CACHE PATH "The folder of Wine's msvcrt and windows")
set(BKS_WINE_LIBRARIES /usr/lib/x86_64-linux-gnu/wine/x86_64-windows CACHE PATH
    "The folder of Wine's import libraries")

get_property(bks_is_trial GLOBAL PROPERTY IN_TRY_COMPILE)
if(bks_is_trial) # which is given the flags of the project that tries it
    return()
endif()
if(NOT EXISTS ${BKS_WINE_HEADERS}/msvcrt OR NOT EXISTS ${BKS_WINE_LIBRARIES}/libucrtbase.a)
    message(FATAL_ERROR "no Windows SDK: set BKS_WINSYSROOT, or install libwine-dev")
endif()

set(bks_sdk ${CMAKE_BINARY_DIR}/wine-sdk)
set(bks_flags -D_UCRT -D__WINE_PE_BUILD -imsvc${CMAKE_CURRENT_LIST_DIR}/include
    -imsvc${BKS_WINE_HEADERS}/msvcrt -imsvc${BKS_WINE_HEADERS}/windows)
list(JOIN bks_flags "\" \"" bks_compile_flags)
set(bks_compile_flags "\"${bks_compile_flags}\"")
set(bks_link_flags "\"/libpath:${bks_sdk}\"")
if(NOT ${CMAKE_CURRENT_LIST_DIR}/runtime.c IS_NEWER_THAN ${bks_sdk}/runtime.lib)
    return()
endif()

file(MAKE_DIRECTORY ${bks_sdk})
file(GLOB bks_imports RELATIVE ${BKS_WINE_LIBRARIES} ${BKS_WINE_LIBRARIES}/lib*.a)
foreach(bks_import ${bks_imports})
    string(REGEX REPLACE "^lib(.*)\\.a$" "\\1.lib" bks_name ${bks_import})
    file(CREATE_LINK ${BKS_WINE_LIBRARIES}/${bks_import} ${bks_sdk}/${bks_name} SYMBOLIC)
endforeach()
# Wine's own start-up code runs no constructors.
file(REMOVE ${bks_sdk}/ucrtbase.lib)
file(COPY_FILE ${BKS_WINE_LIBRARIES}/libucrtbase.a ${bks_sdk}/ucrtbase.lib)
execute_process(COMMAND ${bks_llvm}/llvm-ar d ${bks_sdk}/ucrtbase.lib crt_gccmain.o crt_main.o
                        crt_winmain.o crt_wmain.o crt_wwinmain.o COMMAND_ERROR_IS_FATAL ANY)

foreach(bks_part COMMON PROGRAM DLL DLL_MAIN)
    execute_process(COMMAND ${BKS_CLANG_CL} --target=x86_64-pc-windows-msvc ${bks_flags} /O1 /GS- /Zl
                            /w /DPART_${bks_part} /Fo${bks_part}.obj /c
                            -- ${CMAKE_CURRENT_LIST_DIR}/runtime.c
                    WORKING_DIRECTORY ${bks_sdk} COMMAND_ERROR_IS_FATAL ANY)
endforeach()
execute_process(COMMAND ${CMAKE_AR} /out:runtime.lib COMMON.obj PROGRAM.obj DLL.obj DLL_MAIN.obj
                WORKING_DIRECTORY ${bks_sdk} COMMAND_ERROR_IS_FATAL ANY)
# The libraries that /MD, /MDd, /MT and /MTd name in each object.
foreach(bks_name msvcrt msvcrtd libcmt libcmtd oldnames)
    file(CREATE_LINK runtime.lib ${bks_sdk}/${bks_name}.lib SYMBOLIC)
endforeach()
