cmake_minimum_required(VERSION 3.21)
project(example C)
enable_testing()

add_executable(count_cards count_cards.c)
add_test(NAME add COMMAND count_cards 1)
add_test(NAME all_reduce_2_cards COMMAND count_cards 2)
