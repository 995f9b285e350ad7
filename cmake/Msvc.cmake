# Settings for cl, and for clang where it stands in for cl.

# For these compilers CMake chooses Debug, where it leaves the choice to us for others.
if(PROJECT_IS_TOP_LEVEL AND NOT bks_asked_type AND NOT CMAKE_CONFIGURATION_TYPES)
    set_property(CACHE CMAKE_BUILD_TYPE PROPERTY VALUE Release)
endif()

if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
    if(MSVC_VERSION LESS 1935)
        message(FATAL_ERROR "backstair needs C11's atomics, which cl has from Visual Studio 2022 "
                            "17.5 on. With an older one, use clang-cl (-T ClangCL).")
    endif()
    add_compile_options($<$<COMPILE_LANGUAGE:C>:/experimental:c11atomics>)
endif()
if(MSVC)
    add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:/utf-8>)
    # The DLL and the command would share backstair.ilk.
    add_link_options(/INCREMENTAL:NO)
endif()
add_compile_definitions(_CRT_SECURE_NO_WARNINGS _CRT_NONSTDC_NO_WARNINGS)

# Debug information stays in the objects, so a static library needs no PDB beside it.
set(CMAKE_MSVC_DEBUG_INFORMATION_FORMAT $<$<CONFIG:Debug,RelWithDebInfo>:Embedded>)
function(bks_embed_debug_information language)
    foreach(flags CMAKE_${language}_FLAGS_DEBUG CMAKE_${language}_FLAGS_RELWITHDEBINFO)
        string(REGEX REPLACE "[-/]Z[iI]" /Z7 embedded "${${flags}}")
        set(${flags} "${embedded}" PARENT_SCOPE)
    endforeach()
endfunction()
bks_embed_debug_information(C)

# Lets the C objects of `target` link with any of /MD, /MDd, /MT and /MTd. They name no runtime, and
# call its functions directly, which an import library serves as well as a static one.
function(bks_suit_any_runtime target)
    if(MSVC)
        set_target_properties(${target} PROPERTIES MSVC_RUNTIME_LIBRARY MultiThreaded)
        target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:C>:/Zl>)
    endif()
endfunction()
