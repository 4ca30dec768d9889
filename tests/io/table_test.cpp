#include "support/pch.hpp"

#include <fulmen/io/csv/table.hpp>

#include "fuzz/table.hpp"

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using Numbers = std::vector<double>;

Table table_of(const std::string& text, const ReadCsvOptions& options = {}) {
  return read_csv(fuzz::MemoryFile{text}.path(), options);
}

Numbers numbers_in(const std::string& text, const ReadCsvOptions& options = {},
                   const std::vector<std::string>& names = {"force", "speed"}) {
  const torch::Tensor all = table_of(text, options).tensor(names, torch::kDouble);
  return {all.const_data_ptr<double>(), all.const_data_ptr<double>() + all.numel()};
}

TEST_CASE("A table as people save it gives the clean file's numbers", "[files]") {
  const std::string text = GENERATE(
      "force,speed\n1.5,-2\n300,0.125\n", "force,speed\r\n1.5,-2\r\n300,0.125", "force,speed\r1.5,-2\r300,0.125\r",
      "\xef\xbb\xbf\"force\",\"speed\"\n\"1.5\",\"-2\"\n\"300\",\"0.125\"\n", "force\tspeed\n1.5\t-2\n3e2\t.125\n",
      "force;speed\n1,5;-2\n300;0,125\n", "sep=;\nforce;speed\n1.5;-2\n+300;0.125\n",
      "force,speed\n\"1,5\",-2\n300,\"0,125\"\n", " force , \"speed\"\n 1.5 ,\t-2\xc2\xa0\n300,  0.125 \n",
      "\n\nforce,speed\n\n1.5,-2\n,\n   \n300,0.125\n\n,,,\n", "Runs of May\nforce,speed\n1.5,-2\n300,0.125\n",
      "Runs, by hand\n\nforce,speed\n1.5,-2\n300,0.125\n", "Runs of May;\n;\nFORCE;Speed\n1,5;-2\n300;0,125\n",
      "Runs,,,\nRig,7,,\nforce,speed,a,b\n1.5,-2,1,1\n300,0.125,1,1\n",
      "note,speed,when,force\n\"a, \"\"b\"\"\nc\",-2,2024-05-01,1.5\n5\" pipe \xe9,0.125,,300\n",
      "force,speed\n1.5,-2,\n300,0.125,\n", "force,speed,\n1.5,-2\n300,0.125,\n",
      ",force,speed\n0,1.5,-2\n1,300,0.125\n", "# force,speed\n1.5e+00,-2.0e+00\n3.0e+02,1.25e-01\n",
      "a, b;force;speed\n1,5;1,5;-2\n2,5;300;0,125\n", "Rig,7\nforce,speed\n1.5,-2\n300,0.125\n",
      "Runs, by hand\nforce,speed\n1.5,-2\n300,0.125\n",
      "Runs\nBy,me\nRate,100\n\nforce,speed,z\n1.5,-2,0\n300,0.125,0\n",
      "a, N;force;b;speed;c, m\n1,5;1,5;x;-2;2,5\n1,5;300;x;0,125;2,5\n", "force|speed\n1.5|-2\n300|0.125\n");
  CAPTURE(text);
  CHECK(numbers_in(text) == Numbers{1.5, -2, 300, 0.125});
}

TEST_CASE("What a table leaves open is an error, and the option that it names settles it", "[files]") {
  struct Case {
    std::string text, place, option;
    ReadCsvOptions options;
    Numbers expected;
  };
  const std::vector<Case> cases{
      {"force,speed\n1,2\n\n3,\n",
       "row 4, column 'speed': the cell is empty",
       ".missing",
       {.missing = 9},
       {1, 2, 3, 9}},
      {"force,speed\n1,NaN\n", "row 2, column 'speed'", ".missing", {.missing = 9}, {1, 9}},
      {"force,speed\n1,2\nn/a,4\n",
       "row 3, column 'force': 'n/a'",
       ".missing_texts",
       {.missing = 9, .missing_texts = {"n/a"}},
       {1, 2, 9, 4}},
      {"force,speed\n\"1,234\",2\n", "row 2, column 'force'", ".thousands = ','", {.thousands = ','}, {1234, 2}},
      {"force\tspeed\n1,234\t2\n", "row 2, column 'force'", ".decimal = ','", {.decimal = ','}, {1.234, 2}},
      {"force;speed\n1.234;2,5\n", "row 2, column 'force'", ".thousands = '.'", {.thousands = '.'}, {1234, 2.5}},
      {"force;speed\n1.234;2\n", "row 2, column 'force'", ".decimal = '.'", {.decimal = '.'}, {1.234, 2}},
      {"force;speed\n1,5;1\n1.234;2\n", "row 3, column 'force'", ".thousands", {.thousands = '.'}, {1.5, 1, 1234, 2}},
      {"force;speed\n1 234 567,5;2\n", "row 2, column 'force'", ".thousands", {.thousands = ' '}, {1234567.5, 2}},
      {"force,speed\nN,m/s\n1,2\n", "Row 2 names", ".first_row", {.first_row = 3, .header_row = 1}, {1, 2}},
      {"run,force,speed\na,1,2\nTOTAL:,1,2\n", "row 3 seems to sum up", ".last_row", {.last_row = 2}, {1, 2}},
      {"force,speed\n1,2\n3,4\nby \"hand\n", "row 4 has 1 cells", ".last_row", {.last_row = 3}, {1, 2, 3, 4}},
      {"force,speed\n1,2\nforce,speed,z\n3,4,5\n", "row 3 has 3 cells", ".last_row", {.last_row = 2}, {1, 2}},
      {"force,speed,note\n1,2,\"a\n3,4,b\"\n",
       "row 2 opens a quote",
       ".multiline_cells",
       {.multiline_cells = true},
       {1, 2}},
      {"1,2\n3,4\n", "no row of names", ".names", {.names = {"force", "speed"}}, {1, 2, 3, 4}},
      {"force,force\n1,2\n", "columns 1, 2", ".names", {.header_row = 1, .names = {"force", "speed"}}, {1, 2}},
      {"force:speed\n1:2\n", "no column 'force'", ".delimiter", {.delimiter = ':'}, {1, 2}}};
  for (const Case& each : cases) {
    CAPTURE(each.text);
    CHECK_THROWS_WITH(numbers_in(each.text), ContainsSubstring(each.place) && ContainsSubstring(each.option));
    CHECK(numbers_in(each.text, each.options) == each.expected);
  }
  CHECK(numbers_in("Runs\nforce\n1\n", {}, {"force"}) == Numbers{1});
  CHECK(numbers_in("force\n\"\"\n1\n\"\"\n", {.missing = 9}, {"force"}) == Numbers{9, 1, 9});
  CHECK(numbers_in("force;speed\n1,234;2\n") == Numbers{1.234, 2});
  CHECK(numbers_in("force\n1,5\n2,25\n\n", {}, {"force"}) == Numbers{1.5, 2.25});
  CHECK_THROWS_WITH(numbers_in("force\n1,234\n", {}, {"force"}), ContainsSubstring(".thousands"));
  CHECK_THROWS_WITH(numbers_in("force\n1\n\n2\n", {}, {"force"}),
                    ContainsSubstring("row 3") && ContainsSubstring(".skip_blank_rows"));
  CHECK(numbers_in("force\n1\n\n2\n", {.skip_blank_rows = true}, {"force"}) == Numbers{1, 2});
  CHECK(numbers_in("force\n1\n\n2\n", {.missing = 9, .skip_blank_rows = false}, {"force"}) == Numbers{1, 9, 2});
  CHECK_THROWS_WITH(numbers_in("force;speed\n12.34;1\n", {.thousands = '.'}),
                    ContainsSubstring("'12.34' is no number"));
  CHECK_THROWS_WITH(numbers_in("force,speed\n1,2\n1,5,2\n"), ContainsSubstring("row 3 has 3 cells"));
  CHECK_THROWS_WITH(numbers_in("force,speed,note\n1,2,\"a\n3,4,b\n"), ContainsSubstring("row 2 opens a quote"));
  CHECK_THROWS_AS(table_of("a\n1\n", {.decimal = ';'}), MisconfigurationError);
}

TEST_CASE("A table's numbers reach a tensor whole", "[files]") {
  const Table table = table_of("label,Label,huge,tiny,id\n3,0.5,1e60,1e-60,9007199254740993\n");
  CHECK(table.rows() == 1);
  CHECK(table.column("label", torch::kLong).equal(torch::tensor({3})));
  CHECK(table.tensor({"Label", "label"}).equal(torch::tensor({{0.5F, 3.0F}})));
  CHECK_THROWS_WITH(table.column("LABEL"), ContainsSubstring("columns 1, 2"));
  for (const char* name : {"Label", "id"})
    CHECK_THROWS_WITH(table.column(name, torch::kLong), ContainsSubstring("cannot be given as Long"));
  for (const char* name : {"huge", "tiny"})
    CHECK_THROWS_WITH(table.column(name), ContainsSubstring("row 2") && ContainsSubstring("kDouble"));
  CHECK(table_of("a,b\n").tensor({"a", "b"}).sizes() == std::vector<std::int64_t>{0, 2});
}

TEST_CASE("Random tables in random styles read as they were written", "[files]") {
  std::mt19937 random{3};
  const auto any_of = [&](const std::vector<std::string>& choices) { return choices[random() % choices.size()]; };
  for (int round = 0; round < 200; ++round) {
    const std::string delimiter = any_of({",", ";", "\t"});
    const std::string end = any_of({"\n", "\r\n"});
    const std::string quote = any_of({"", "\""});
    const std::string space = any_of({"", " "});
    const bool has_commas = delimiter == ";" && random() % 2 == 0;
    const auto line = [&](std::vector<std::string> cells) {
      for (std::string& cell : cells) cell = fmt::format("{0}{1}{2}{1}{0}", space, quote, cell);
      return fmt::format("{}{}{}", fmt::join(cells, delimiter), end, random() % 9 == 0 ? end : "");
    };
    std::string text = any_of({"", "\xef\xbb\xbf"}) + any_of({"", "Trial 7" + end});
    text += line({any_of({"force", "Force"}), "note", "speed"});
    Numbers expected;
    const auto number = [&] {
      std::string cell = fmt::to_string(
          expected.emplace_back(std::ldexp(std::normal_distribution{}(random), static_cast<int>(random() % 80) - 40)));
      if (has_commas) std::ranges::replace(cell, '.', ',');
      return cell;
    };
    for (auto rows = round == 0 ? 40'000 : 1 + (random() % 30); rows > 0; --rows)
      text += line({number(), any_of({"", "dry run", "7"}), number()});
    CAPTURE(round, text.substr(0, 300));
    CHECK(numbers_in(text) == expected);
    text[random() % text.size()] = any_of({",", ";", "\"", "\n", "\r", "."}).front();
    CHECK_NOTHROW(fuzz::table(text));
  }
}

TEST_CASE("A table past the limits is refused", "[files]") {
  CHECK_THROWS_WITH(table_of("a,b\n1,2\n3," + std::string(1 << 20, 'x')),
                    ContainsSubstring("row 3") && ContainsSubstring("1048576 bytes"));
  const std::string wide =
      fmt::format("{}\n{}\n", fmt::join(std::vector(2000, 'a'), ","), fmt::join(std::vector(2000, 1), ","));
  CHECK_THROWS_WITH(table_of(wide + std::string(1 << 20, '\n'), {.skip_blank_rows = false}),
                    ContainsSubstring("blank rows stand for"));
}

}  // namespace
