cmake_minimum_required(VERSION 3.18)
project(formcast LANGUAGES CXX)

set(FORMCAST_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
option(FORMCAST_WARNINGS_ARE_ERRORS "Fail on a compiler warning" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS kernel/*.cpp)

if(FORMCAST_SANITIZE)
  nanobind_add_module(_kernel NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
  target_compile_options(_kernel PRIVATE
    -fsanitize=${FORMCAST_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  target_compile_definitions(_kernel PRIVATE _GLIBCXX_ASSERTIONS)
  target_link_options(_kernel PRIVATE -fsanitize=${FORMCAST_SANITIZE})
else()
  nanobind_add_module(_kernel NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
endif()
# As one translation unit, the kernel is optimized as a whole and its headers are read once.
set_target_properties(_kernel PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(_kernel PRIVATE kernel)
target_link_libraries(_kernel PRIVATE Threads::Threads)

if(NOT MSVC)
  target_compile_options(_kernel PRIVATE -Wall -Wextra -Wno-missing-field-initializers
    $<$<BOOL:${FORMCAST_WARNINGS_ARE_ERRORS}>:-Werror>)
endif()

install(TARGETS _kernel LIBRARY DESTINATION formcast)
