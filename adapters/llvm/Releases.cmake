# Finding a release of LLVM, and building the adapter against it.

function(bks_llvm_ask variable config)
    execute_process(COMMAND ${config} ${ARGN} OUTPUT_VARIABLE answer
                    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

# Sets `variable` to the llvm-config of the first of the given releases that has its headers.
function(bks_llvm_find variable)
    set(${variable} "" PARENT_SCOPE)
    foreach(release ${ARGN})
        foreach(name llvm-config-${release} llvm-config)
            unset(found)
            find_program(found ${name} NO_CACHE)
            if(NOT found)
                continue()
            endif()
            bks_llvm_ask(version ${found} --version)
            bks_llvm_ask(headers ${found} --includedir)
            if(version MATCHES "^${release}\\." AND EXISTS "${headers}/llvm/IR/Module.h")
                set(${variable} ${found} PARENT_SCOPE)
                return()
            endif()
        endforeach()
    endforeach()
endfunction()

# Debian's llvm-config names a link in the development package. A run path to that folder would make
# the adapter depend on it, so each library is taken from the folder that really holds it.
function(bks_llvm_skip_links variable)
    set(result "")
    foreach(library ${${variable}})
        get_filename_component(name ${library} NAME)
        get_filename_component(real ${library} REALPATH)
        get_filename_component(folder ${real} DIRECTORY)
        if(IS_SYMLINK ${library} AND EXISTS ${folder}/${name})
            set(library ${folder}/${name})
        endif()
        list(APPEND result ${library})
    endforeach()
    set(${variable} ${result} PARENT_SCOPE)
endfunction()

# Adds the library `name`, which brings LLVM's headers and libraries to what links it, and its parts:
# `name`_headers and `name`_engine. On Windows it stands for `name`_static, which the caller adds.
function(bks_llvm_add_adapter name config)
    bks_llvm_ask(version ${config} --version)
    string(REGEX MATCH "^[0-9]+" version "${version}")
    if(NOT version OR version LESS 14)
        message(FATAL_ERROR "${config} is not the llvm-config of LLVM 14 or later; older releases "
                            "lack the hooks that backstair-llvm needs")
    endif()
    bks_llvm_ask(headers ${config} --includedir)
    bks_llvm_ask(rtti ${config} --has-rtti)
    bks_llvm_ask(assertions ${config} --assertion-mode)
    bks_llvm_ask(libraries ${config} --libfiles mcjit orcjit native irreader)
    bks_llvm_ask(system_libraries ${config} --system-libs)
    separate_arguments(libraries NATIVE_COMMAND "${libraries} ${system_libraries}")
    if(CMAKE_HOST_WIN32)
        string(REPLACE "\\" / headers "${headers}")
        string(REPLACE "\\" / libraries "${libraries}")
    endif()
    bks_llvm_skip_links(libraries)

    add_library(${name}_headers INTERFACE)
    # CMake refuses to export a plain path within the source tree, where LLVM may well be unpacked.
    target_include_directories(${name}_headers SYSTEM INTERFACE $<1:${headers}>)
    set_target_properties(${name}_headers PROPERTIES BKS_LLVM_VERSION ${version}
                          BKS_LLVM_CONFIG ${config} BKS_LLVM_HEADERS ${headers})

    set(home ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
    file(GLOB sources CONFIGURE_DEPENDS ${home}/engine/*.cpp)
    add_library(${name}_engine OBJECT ${sources})
    target_include_directories(${name}_engine PRIVATE ${home})
    target_link_libraries(${name}_engine PRIVATE ${name}_headers backstair_private)
    # LLVM's headers are nearly all of the compile time, so the files are compiled as one.
    set_target_properties(${name}_engine PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                          CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
    target_compile_definitions(${name}_engine PRIVATE $<$<NOT:$<BOOL:${assertions}>>:NDEBUG>)
    bks_set_warnings(${name}_engine)
    if(MSVC)
        target_compile_options(${name}_engine PRIVATE /bigobj /permissive- /Zc:__cplusplus
                               $<$<NOT:$<BOOL:${rtti}>>:/GR->)
    else()
        # What Microsoft's compiler would refuse.
        target_compile_options(${name}_engine PRIVATE -Wpedantic)
        # Under ASan, LLVM's inline allocators poison memory that its library then hands out. The
        # vptr check needs a run time that C programs do not link.
        target_compile_options(${name}_engine PRIVATE -fno-exceptions -fno-sanitize=address,vptr
                               $<$<NOT:$<BOOL:${rtti}>>:-fno-rtti> $<$<CONFIG:RelWithDebInfo>:-g1>)
    endif()

    # Microsoft's tools build LLVM as static libraries, so a DLL would hold a second LLVM, in which
    # the program has registered no target.
    if(WIN32)
        add_library(${name} INTERFACE)
        target_link_libraries(${name} INTERFACE ${name}_static ${libraries} ${name}_headers)
        return()
    endif()
    add_library(${name} SHARED $<TARGET_OBJECTS:${name}_engine>
                $<TARGET_OBJECTS:backstair_llvm_link>)
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
    target_link_libraries(${name} PUBLIC backstair::backstair ${libraries} ${name}_headers
                          PRIVATE backstair_private ${CMAKE_DL_LIBS})
    # The C++ library's templates are exported whatever the default visibility.
    target_link_options(${name} PRIVATE LINKER:--version-script=${home}/exports.map)
endfunction()
