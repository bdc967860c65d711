cmake_minimum_required(VERSION 3.18)
project(formcast LANGUAGES CXX)

set(FORMCAST_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
option(FORMCAST_WARNINGS_ARE_ERRORS "Fail on a compiler warning" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

function(set_compile_options target folder)
  target_include_directories(${target} PRIVATE ${folder})
  if(FORMCAST_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${FORMCAST_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
    target_compile_definitions(${target} PRIVATE _GLIBCXX_ASSERTIONS FORMCAST_SANITIZE)
  endif()
  if(NOT MSVC)
    target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
      $<$<BOOL:${FORMCAST_WARNINGS_ARE_ERRORS}>:-Werror>)
  endif()
endfunction()

function(add_python_module name folder)
  if(FORMCAST_SANITIZE)
    nanobind_add_module(${name} NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${ARGN})
    target_link_options(${name} PRIVATE -fsanitize=${FORMCAST_SANITIZE})
  else()
    nanobind_add_module(${name} NOMINSIZE NB_SUPPRESS_WARNINGS ${ARGN})
  endif()
  set_compile_options(${name} ${folder})
  # As one translation unit, a module is optimized as a whole and its headers are read once.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  install(TARGETS ${name} LIBRARY DESTINATION formcast)
endfunction()

# Grammars and masks.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS kernel/*.cpp)
add_python_module(_kernel kernel ${sources})

# A model's products and attention on a CPU.
file(GLOB sources CONFIGURE_DEPENDS cpu/*.cpp)
add_python_module(_cpu cpu ${sources})
target_link_libraries(_cpu PRIVATE ${CMAKE_DL_LIBS})

# Left to itself, a compiler fuses a product and a sum in some copies of a loop and not in others.
# A token's result would then depend on where it falls in a pass.
set(same_rounding $<$<NOT:$<CXX_COMPILER_ID:MSVC>>:-ffp-contract=off -fno-trapping-math>)
target_compile_options(_cpu PRIVATE ${same_rounding})

# The inner loops are compiled for each instruction set, and one is chosen at run time.
function(add_instruction_set name)
  string(TOUPPER ${name} upper)
  add_library(${name} OBJECT cpu/kernels/kernels.cpp)
  set_compile_options(${name} cpu)
  set_target_properties(${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_compile_definitions(${name} PRIVATE FORMCAST_${upper} FORMCAST_KERNELS=${name}_kernels)
  target_compile_options(${name} PRIVATE ${same_rounding} ${ARGN})
  target_link_libraries(_cpu PRIVATE ${name})
endfunction()

add_instruction_set(portable)
include(CheckCXXSourceCompiles)
check_cxx_source_compiles([[
  #if !defined(__x86_64__) || defined(_MSC_VER)
  #error
  #endif
  int main() { return __builtin_cpu_supports("avx512bf16"); }
]] FORMCAST_X86)
if(FORMCAST_X86)
  set(avx2 -mavx2 -mfma -mf16c)
  # GCC 12 warns of the placeholders in its own AVX-512 headers.
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -Wno-uninitialized
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_instruction_set(avx2 ${avx2})
  add_instruction_set(avx512 ${avx512})
  add_instruction_set(avx512_bf16 ${avx512} -mavx512bf16)
  target_compile_definitions(_cpu PRIVATE FORMCAST_X86)
endif()
