# After `make install`:  cmake -S examples/c -B build/turn -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(turn C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(workticket REQUIRED IMPORTED_TARGET workticket)

add_executable(turn turn.c)
target_link_libraries(turn PRIVATE PkgConfig::workticket)
