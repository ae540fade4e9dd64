# shellcheck shell=bash
# A C++ program with its libc, libm, libstdc++ and libgcc rewritten.
cat >all.cpp <<'END'
#include <cmath>
#include <future>
#include <iostream>
#include <map>
#include <regex>
#include <dlfcn.h>
#include <pwd.h>
static double work(int seed) {
    std::map<std::string, double> values;
    for (int i = 1; i < 40000; i++) {
        try {
            values[std::to_string(i * seed % 977)] += std::sin(i) * std::pow(i, 0.3) + std::lgamma(i % 50 + 1.0);
            if (i % 500 == 0) values.at("absent");
        } catch (const std::out_of_range &error) {
            values[std::regex_replace(error.what(), std::regex("[a-m]+"), "x")]++;
        }
    }
    double sum = 0;
    for (auto &[key, value] : values) sum += value * key.size();
    return sum;
}
int main() {
    auto other = std::async(std::launch::async, work, 7);
    std::cout << std::hexfloat << work(3) << ' ' << other.get() << ' ' << getpwuid(0)->pw_name << std::endl;
    return !dlopen("libz.so.1", RTLD_NOW) || system("echo child");
}
END
g++ -O2 all.cpp -o all
measure all --lib 'libc.so*' --lib 'libm.so*' --lib 'libstdc++*' --lib 'libgcc_s*'
all
