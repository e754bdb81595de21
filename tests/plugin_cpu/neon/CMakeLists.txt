# The CPU engine without its Python face, cross-compiled for `nox -s neon`.
cmake_minimum_required(VERSION 3.18)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_BUILD_TYPE Release)
project(ringloom_neon LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(native ${CMAKE_CURRENT_SOURCE_DIR}/../../../plugin_cpu/native)
file(GLOB sources CONFIGURE_DEPENDS ${native}/*.cpp)
list(REMOVE_ITEM sources ${native}/module.cpp)

add_executable(compare compare.cpp ${sources} ${native}/isa/neon.cpp ${native}/isa/portable.cpp)
target_include_directories(compare PRIVATE ${native})
# The options of plugin_cpu/CMakeLists.txt, with warnings as errors.
target_compile_options(
  compare PRIVATE -fno-fast-math -ffp-contract=off -fno-strict-aliasing -Wall -Wextra -Werror)
target_link_libraries(compare PRIVATE ${CMAKE_DL_LIBS})
