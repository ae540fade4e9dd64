// Input for cc1plus: ordinary C++ that instantiates much of the standard library.
#include <algorithm>
#include <map>
#include <regex>
#include <set>
#include <sstream>
#include <string>
#include <vector>

std::string index_of_words(std::istream &text) {
    const std::regex word("[A-Za-z]+");
    std::map<std::string, std::set<int>> lines_by_word;
    std::string line;
    for (int number = 1; std::getline(text, line); number++)
        for (std::sregex_iterator match(line.begin(), line.end(), word), end; match != end; ++match)
            lines_by_word[match->str()].insert(number);

    std::vector<std::pair<std::string, std::set<int>>> entries(lines_by_word.begin(), lines_by_word.end());
    std::stable_sort(entries.begin(), entries.end(),
                     [](const auto &left, const auto &right) { return left.second.size() > right.second.size(); });
    std::ostringstream index;
    for (const auto &[spelling, lines] : entries) {
        index << spelling;
        for (int number : lines) index << ' ' << number;
        index << '\n';
    }
    return index.str();
}
