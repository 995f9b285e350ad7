# Each folder here tests one area: cmocka programs that CTest runs, and test_*.py files that pytest
# runs against the programs in <build>/tests/bin.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
if(NOT CMAKE_CROSSCOMPILING)
    find_library(CMOCKA_LIBRARY cmocka REQUIRED)
endif()

# A program for pytest to drive. It may use the library's private headers.
function(bks_test_program name)
    add_executable(${name} ${ARGN})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
    target_link_libraries(${name} PRIVATE backstair_static Threads::Threads)
    bks_add_gnu_options(${name} ${BKS_WARNINGS} -fno-strict-aliasing)
    if(MSVC) # or clang-cl reads inline assembly as Intel's
        bks_add_gnu_options(${name} -masm=att)
    endif()
endfunction()

function(bks_unit_test name)
    if(NOT CMOCKA_LIBRARY)
        return()
    endif()
    bks_test_program(${name} ${ARGN})
    target_link_libraries(${name} PRIVATE ${CMOCKA_LIBRARY})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

# The one fault injector; see support/faults.h.
set(wrapped malloc calloc realloc)
if(WIN32)
    set(imports VirtualAlloc VirtualProtect CreateFileMappingW MapViewOfFile LoadLibraryW
        CreateFileW WriteFile)
    list(TRANSFORM imports PREPEND __imp_)
    list(APPEND wrapped ${imports})
else()
    list(APPEND wrapped reallocarray strdup pthread_create mprotect mmap memfd_create mremap open
         openat fopen pwrite ftruncate write)
endif()
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
add_library(test_faults OBJECT support/faults.c)
target_include_directories(test_faults PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
bks_add_gnu_options(test_faults ${BKS_WARNINGS})
target_link_options(test_faults INTERFACE ${wrapped})

bks_add_each_subdirectory(.)
