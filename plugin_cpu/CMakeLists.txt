cmake_minimum_required(VERSION 3.18)
project(ringloom_cpu LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
# Link-time optimisation would merge files that are compiled for different instruction sets.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
list(APPEND sources native/isa/portable.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND sources native/isa/avx2.cpp native/isa/avx512.cpp)
  set_source_files_properties(native/isa/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mbmi2")
  set_source_files_properties(
    native/isa/avx512.cpp PROPERTIES COMPILE_OPTIONS "-mavx512f;-mavx512dq;-mfma;-mbmi2")
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")  # whose own AVX-512 headers trip these in version 12
    set_property(SOURCE native/isa/avx512.cpp APPEND
                 PROPERTY COMPILE_OPTIONS -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND sources native/isa/neon.cpp)
endif()

pybind11_add_module(_native ${sources})
target_include_directories(_native PRIVATE native)
# Modular products in doubles are exact only if each operation rounds as it is written.
target_compile_options(
  _native PRIVATE -fno-fast-math -ffp-contract=off -fno-strict-aliasing -Wall -Wextra)
target_link_libraries(_native PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS _native DESTINATION ringloom_cpu)
