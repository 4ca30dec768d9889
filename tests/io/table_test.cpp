#include "support/pch.hpp"

#include <fulmen/formats/csv/table.hpp>

#include "fuzz/table.hpp"

namespace table_test {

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

TEST_CASE("A table as simulators and scripts write it gives the clean file's numbers", "[files]") {
  const std::string text = GENERATE(
      "force speed\n1.5 -2\n300 0.125\n", "# force speed\n1.5 -2\n300 0.125\n", "# force speed\n1.5 -2 \n300 0.125 \n",
      "#force speed\r\n1.5 -2\r\n300 0.125", "  force   speed\n    1.5 \t -2\n  \n  300.0   0.125\n",
      "# force speed\n1.5\t-2\n300\t0.125\n", "force\t\tspeed\n1.5\t-2\n300\t\t\t0.125\n",
      "# force,speed\n1.5 -2\n300 0.125\n", "# force, speed\n1.5 -2\n300 0.125\n", "force speed\n1,5 -2\n300 0,125\n",
      "Results of the run in May\n\nforce speed\n1.5 -2\n300 0.125\n",
      "# Made by rig 7, in May\n#\n# force speed\n#\n1.5 -2\n# STEP 100\n#7 8\n300 0.125 # at last\n# done\n",
      "force speed\n0.15D+01 -2.0d0\n3.0D2 1.25D-01\n",
      "force,speed\n1.5,\xe2\x88\x92"
      "2\n300,0.125\n",
      "note force speed\n\"a  b\" 1.5 -2\nc 300 0.125\n", "force,speed\n1.5,-2\n# restarted\n300,0.125\n",
      "force,speed\n# N, m/s\n1.5,-2\n#7,8\n% restarted at,100\n300,0.125\n#\n",
      "# Rig, by hand\nforce,speed\n1.5,-2\n300,0.125\n",
      "% Model,beam.mph\n% Version,COMSOL 6.2\n% Nodes,2\n% force,speed\n1.5,-2\n300,0.125\n",
      "#,force,speed\n1,1.5,-2\n2,300,0.125\n", "id,force,speed\n#1,1.5,-2\n# restarted\n#2,300,0.125\n",
      "id,force,speed\n1,1.5,-2\n#N/A,300,0.125\n", "id,force,speed\n1,1.5,-2\n\"# 2\",300,0.125\n",
      "\"force\",\"speed\"\n\"1\",1.5,-2\n\"2\",300,0.125\n", "\"force\" \"speed\"\n\"a b\" 1.5 -2\n\"c\" 300 0.125\n",
      "\"force\";\"speed\"\n\"1\";1,5;-2\n\"2\";300;0,125\n",
      "\"force\",\"speed\"\n\"1.5\",\"-2\",\n\"300\",\"0.125\",\n");
  CAPTURE(text);
  CHECK(numbers_in(text) == Numbers{1.5, -2, 300, 0.125});
}

TEST_CASE("A table's names, truth values and padding are read as they were meant", "[files]") {
  using Names = std::vector<std::string>;
  CHECK(table_of("% Nodes,2\n% x (m),T (K)\n0,293.15\n").names() == Names{"x (m)", "T (K)"});
  CHECK(table_of("% x (m)     T (K)\n0   293.15\n").names() == Names{"x (m)", "T (K)"});
  CHECK(table_of("Total force\n1\n2\n").names() == Names{"Total force"});
  CHECK(numbers_in("% fat,fat\n1,2\n", {}, {"% fat", "fat"}) == Numbers{1, 2});
  CHECK(numbers_in("# of runs,x\n1,2\n", {}, {"# of runs"}) == Numbers{1});
  CHECK(numbers_in("true,done\n1.5,False\n2.5,TRUE\n", {}, {"true", "done"}) == Numbers{1.5, 0, 2.5, 1});
  CHECK(numbers_in("x,done\n1,\n2,true\n", {.missing = 9}, {"done"}) == Numbers{9, 1});
  CHECK(numbers_in("run,force,speed\na,1,10\nb,2,20\nc,3,30\n") == Numbers{1, 10, 2, 20, 3, 30});
  CHECK(numbers_in("force\n1\n# restarted\n2\n", {.missing = 9, .skip_blank_rows = false}, {"force"}) == Numbers{1, 2});
  const Names abc{"a", "b", "c"};
  CHECK(numbers_in("  0.5   18.00  2\n 12.25   0.00  7\n100.0    3.50 11\n", {.names = abc}, abc) ==
        Numbers{0.5, 18, 2, 12.25, 0, 7, 100, 3.5, 11});
  CHECK(numbers_in("1,5 2\n3,5 4\n", {.names = {"force", "speed"}}) == Numbers{1.5, 2, 3.5, 4});
  CHECK(numbers_in("1, 2\n3, 4\n", {.names = {"force", "speed"}}) == Numbers{1, 2, 3, 4});
  CHECK(numbers_in("a b c\n1  3\n4 5 6\n", {.delimiter = ' ', .missing = 9}, abc) == Numbers{1, 9, 3, 4, 5, 6});
  for (const ReadCsvOptions& options :
       {ReadCsvOptions{.delimiter = ' '}, ReadCsvOptions{.delimiter = ' ', .missing = 9},
        ReadCsvOptions{.delimiter = ' ', .header_row = 1, .names = {"force", "speed"}}}) {
    CHECK(numbers_in("# force speed\n0.5 10 \n1.5 20 \n", options) == Numbers{0.5, 10, 1.5, 20});
  }
  CHECK(table_of(fmt::format("{}\n# x y\n1 2\n", fmt::join(std::vector<std::string>(300, "# 7"), "\n"))).names() ==
        Names{"x", "y"});
}

TEST_CASE("A byte order mark or the option tells a table's encoding", "[files]") {
  const auto encoded = [](std::u16string_view text, std::size_t bytes, bool is_big_endian) {
    std::string result;
    for (const char32_t letter : text) {
      for (std::size_t i = 0; i < bytes; ++i)
        result += static_cast<char>(letter >> (8 * (is_big_endian ? bytes - 1 - i : i)));
    }
    return result;
  };
  const std::u16string_view text = u"\ufefftime\tT (\u00b0C)\r\n0\t21.5\r\n1\t22.5\r\n";
  const std::vector<std::string> names{"time", "T (°C)"};
  const Numbers expected{0, 21.5, 1, 22.5};
  for (const std::size_t bytes : {2, 4}) {
    for (const bool is_big_endian : {false, true}) {
      CHECK(numbers_in(encoded(text, bytes, is_big_endian), {}, names) == expected);
      CHECK(numbers_in(encoded(text, bytes, is_big_endian), {.encoding = "windows-1252"}, names) == expected);
    }
  }
  const std::string unmarked = encoded(text.substr(1), 2, false);
  const std::string latin =
      "time,T (\xb0"
      "C)\n0,21.5\n1,22.5\n";
  CHECK(numbers_in(unmarked, {.encoding = "UTF-16LE"}, names) == expected);
  CHECK(numbers_in(latin, {.encoding = "windows-1252"}, names) == expected);
  CHECK(table_of("\x80\n" + fmt::format("{}", fmt::join(std::vector(5000, 1), "\n")), {.encoding = "cp1252"})
            .column("€")
            .sum()
            .item<int>() == 5000);
  CHECK_THROWS_WITH(table_of(unmarked), ContainsSubstring(".encoding"));
  CHECK_THROWS_WITH(table_of(latin), ContainsSubstring("row 1") && ContainsSubstring(".encoding"));
  CHECK_THROWS_WITH(table_of(latin, {.encoding = "Klingon"}), ContainsSubstring("'Klingon' is not known"));
  CHECK_THROWS_WITH(table_of(encoded(text, 2, false) + 'x'), ContainsSubstring("line 4 is not UTF-16LE"));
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
      {"run,force,speed\n1,1,2\n2,3,4\nGesamt,4,6\n",
       "row 4 seems to sum up",
       ".last_row",
       {.last_row = 3},
       {1, 2, 3, 4}},
      {"run,force,speed\na,1,2\n# b,3,4\n", "row 3 starts with '# b'", ".comments", {.comments = true}, {1, 2}},
      {"run,force,speed\na,1,2\n# b,3,4\n", "row 3 starts with '# b'", ".comments", {.comments = false}, {1, 2, 3, 4}},
      {"# force speed\n1 2 3\n", "spaces separate 3 numbers", ".names", {.names = {"step", "force", "speed"}}, {2, 3}},
      {"force speed\n1 2\n3\n5 6\n", "row 3 has 1 cells", ".last_row", {.last_row = 2}, {1, 2}},
      {"force speed\n1 2\nforce speed z\n3 4 5\n6 7 8\n", "cells, but there are", ".last_row", {.last_row = 2}, {1, 2}},
      {"force,speed\n1,5,2\n",
       "row 2 has 3 cells",
       ".names",
       {.header_row = 1, .names = {"", "force", "speed"}},
       {5, 2}},
      {"force,speed\n1,2\n#N/A,4\n",
       "row 3, column 'force'",
       ".missing_texts",
       {.missing = 9, .missing_texts = {"#N/A"}},
       {1, 2, 9, 4}},
      {"1,2\n3,4\n", "no row of names", ".names", {.names = {"force", "speed"}}, {1, 2, 3, 4}},
      {"force,force\n1,2\n", "columns 1, 2", ".names", {.header_row = 1, .names = {"force", "speed"}}, {1, 2}},
      {"force:speed\n1:2\n", "no column 'force'", ".delimiter", {.delimiter = ':'}, {1, 2}}};
  for (const Case& each : cases) {
    CAPTURE(each.text);
    CHECK_THROWS_WITH(numbers_in(each.text), ContainsSubstring(each.place) && ContainsSubstring(each.option));
    CHECK(numbers_in(each.text, each.options) == each.expected);
  }
  const std::string units = "force,speed\n,m/s\n1978,17.5\n1979,15.5\n";
  CHECK_THROWS_WITH(numbers_in(units, {.missing = 0}, {"force"}), ContainsSubstring("row 2 has no number, and 'm/s'"));
  CHECK(numbers_in(units, {.first_row = 3, .missing = 0}, {"force"}) == Numbers{1978, 1979});
  CHECK_THROWS_WITH(numbers_in("force,speed\n1,2\n,by hand\n", {.missing = 0}, {"force"}),
                    ContainsSubstring("row 3 has no number"));
  CHECK(numbers_in("run,force,speed\na,,\nb,1,2\n", {.missing = 9}) == Numbers{9, 9, 1, 2});
  CHECK_THROWS_WITH(numbers_in("force,speed\n1,1e999\n"), ContainsSubstring("too large for a double"));
  CHECK_THROWS_WITH(
      numbers_in(fmt::format("force\n{0}\nx\n{0}\n", fmt::join(std::vector(5000, 1), "\n")), {}, {"force"}),
      ContainsSubstring("row 5002, column 'force': 'x' is no number"));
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

TEST_CASE("A whole number that float32 would change is refused", "[files]") {
  for (const char* rows :
       {"1700000001\n1700000031", "16777217", "1700000100", "1.700000001000000000e+09", "1700000001.5\n1700000031.5",
        "1700000000.05\n1700000000.15", "86400.001\n86400.002", "1700000001000000000"}) {
    const Table table = table_of(fmt::format("time\n{}\n", rows));
    CHECK_THROWS_WITH(table.column("time"), ContainsSubstring("kDouble"));
  }
  CHECK(numbers_in("time\n1700000001\n1700000031\n", {}, {"time"}) == Numbers{1700000001, 1700000031});
  CHECK(table_of("x\n16777216\n16777218\n2.1e11\n6.02214076e23\n123456789.5\n0.1\n")
            .column("x")
            .equal(torch::tensor({16777216.0F, 16777218.0F, 2.1e11F, 6.02214076e23F, 123456789.5F, 0.1F})));
}

TEST_CASE("Random tables in random styles read as they were written", "[files]") {
  std::mt19937 random{3};
  const auto any_of = [&](const std::vector<std::string>& choices) { return choices[random() % choices.size()]; };
  for (int round = 0; round < 200; ++round) {
    const std::string delimiter = any_of({",", ";", "\t", " ", "   "});
    const std::string end = any_of({"\n", "\r\n"});
    const std::string quote = any_of({"", "\""});
    const std::string space = any_of({"", " "});
    const bool has_commas = delimiter == ";" && random() % 2 == 0;
    const auto line = [&](std::vector<std::string> cells) {
      for (std::string& cell : cells) cell = fmt::format("{0}{1}{2}{1}{0}", space, quote, cell);
      return fmt::format("{}{}{}", fmt::join(cells, delimiter), end,
                         random() % 9 == 0 ? any_of({"", "# restarted"}) + end : "");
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
      text += line({number(),
                    any_of(delimiter.front() == ' ' ? std::vector<std::string>{"dry", "7"}
                                                    : std::vector<std::string>{"", "dry run", "7"}),
                    number()});
    CAPTURE(round, text.substr(0, 300));
    CHECK(numbers_in(text) == expected);
    text[random() % text.size()] = any_of({",", ";", "\"", "\n", "\r", ".", " ", "#"}).front();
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

}  // namespace table_test
