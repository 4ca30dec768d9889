#include "support/pch.hpp"

#include <fulmen/base/os/memory.hpp>
#include <fulmen/files.hpp>
#include <fulmen/formats/bytes.hpp>
#include <fulmen/formats/numpy/arrays.hpp>
#include <fulmen/formats/numpy/npy_format.hpp>

#include "fuzz/arrays.hpp"
#include "support/files.hpp"
#include "support/identical.hpp"
#include "support/run_program.hpp"
#include "support/temp_dir.hpp"

namespace arrays_test {

namespace {

using namespace fulmen;
using Catch::Matchers::ContainsSubstring;
using support::identical;
using support::read_bytes;
using support::write_bytes;
using torch::Tensor;

bool numpy(const char* command, const support::TempDir& dir) {
  return support::run_program({FULMEN_PYTHON, FULMEN_SOURCE_DIR "/tests/io/numpy_side.py", command, dir.path()});
}

std::string npy_with(const std::string& dictionary, const std::string& data = "") {
  return std::string{"\x93NUMPY\1\0", 8} +
         fulmen::detail::little_endian(static_cast<std::uint16_t>(dictionary.size())) + dictionary + data;
}

TEST_CASE("Arrays go to and from NumPy, in every dtype, order and byte order", "[files]") {
  const support::TempDir dir;
  REQUIRE(numpy("write", dir));
  const std::map<std::string, at::ScalarType> types{
      {"b1", at::kBool},  {"i1", at::kChar},   {"i2", at::kShort},        {"i4", at::kInt},           {"i8", at::kLong},
      {"u1", at::kByte},  {"u2", at::kUInt16}, {"u4", at::kUInt32},       {"u8", at::kUInt64},        {"f2", at::kHalf},
      {"f4", at::kFloat}, {"f8", at::kDouble}, {"c8", at::kComplexFloat}, {"c16", at::kComplexDouble}};
  const Tensor values = torch::arange(24, torch::kDouble).view({2, 3, 4}) * 5;
  const auto plain = read_npz(dir / "plain.npz");
  const auto compressed = read_npz(dir / "compressed.npz");
  CHECK(plain.size() == 56);
  for (const auto& [code, type] : types) {
    const Tensor expected = (code.starts_with('c') ? torch::complex(values, values + 1) : values).to(type);
    for (const char* form : {"-C-little", "-C-big", "-F-little", "-F-big"}) {
      const std::string name = code + form;
      CAPTURE(name);
      CHECK(identical(read_npy(dir / (name + ".npy")), expected));
      CHECK(identical(plain.at(name), expected));
      CHECK(identical(compressed.at(name), expected));
    }
    CHECK(identical(read_npy(dir / (code + "-C-little.npy"), {.mapped = true}), expected));
    write_npy(dir / ("ours-" + code + ".npy"), expected.permute({2, 1, 0}));
  }
  write_npy(dir / "ours-scalar.npy", torch::scalar_tensor(1).requires_grad_());
  write_npy(dir / "ours-row.npy", torch::arange(3));
  CHECK(numpy("check", dir));

  for (const char* name : {"version2.npy", "version3.npy"}) CHECK(read_npy(dir / name).equal(values.to(at::kFloat)));
  CHECK(identical(read_npy(dir / "scalar.npy"), torch::scalar_tensor(2.5, at::kDouble)));
  CHECK(identical(read_npy(dir / "empty.npy", {.mapped = true}), torch::zeros({0, 3})));
  CHECK(read_npz(dir / "zeros.npz").at("x").numel() == 5'000'000);
  CHECK(read_npz(dir / "mixed.npz", {"x"}).size() == 1);
  CHECK_THROWS_WITH(read_npz(dir / "mixed.npz"), ContainsSubstring("array 'names': no tensor has its dtype '<U1'"));
  CHECK_THROWS_WITH(read_npz(dir / "mixed.npz", {"x", "y"}), ContainsSubstring(R"(no array 'y', only ["names", "x"])"));
  CHECK_THROWS_WITH(read_npy(dir / "objects.npy"), ContainsSubstring("Python objects"));
  CHECK_THROWS_WITH(read_npy(dir / "records.npy"), ContainsSubstring("named fields"));
  CHECK_THROWS_WITH(read_npy(dir / "long.npy"), ContainsSubstring("astype"));
  CHECK_THROWS_WITH(read_npy(dir / "plain.npz"), ContainsSubstring("use read_npz"));
  CHECK_THROWS_WITH(read_npz(dir / "scalar.npy"), ContainsSubstring("use read_npy"));
  for (const char* name : {"f4-F-little.npy", "f4-C-big.npy"})
    CHECK_THROWS_WITH(read_npy(dir / name, {.mapped = true}), ContainsSubstring("Leave out .mapped"));
  CHECK_THROWS_WITH(write_npy(dir / "scalar.npy", values.to(at::kBFloat16)), ContainsSubstring("no dtype BFloat16"));
  CHECK(read_npy(dir / "scalar.npy").item<double>() == 2.5);

  // A changed archive gives the same arrays, or an error.
  std::mt19937 random{1};
  const std::string archive = read_bytes(dir / "mixed.npz");
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    std::string bytes = archive;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    CHECK_NOTHROW(fuzz::arrays(bytes));
    try {
      const Tensor read = read_npz(fuzz::MemoryFile{bytes}.path(), {"x"}).at("x");
      CHECK(read.equal(values.to(at::kFloat)));
    } catch (const IoError&) {
      ++refused;
    }
  }
  CHECK(refused > 100);
}

TEST_CASE("Any array survives a .npy file, and no part of one is taken for the whole", "[files]") {
  const support::TempDir dir;
  std::mt19937 random{2};
  for (int round = 0; round < 100; ++round) {
    std::vector<std::int64_t> shape(random() % 5);
    for (std::int64_t& size : shape) size = static_cast<std::int64_t>(random() % 5);
    const Tensor array =
        torch::arange(c10::multiply_integers(shape)).view(shape).to(round % 2 == 0 ? at::kShort : at::kDouble);
    write_npy(dir / "a.npy", array);
    CHECK(identical(read_npy(dir / "a.npy", {.mapped = round % 3 == 0}), array));
    std::string bytes = read_bytes(dir / "a.npy");
    CHECK(fuzz::arrays(bytes.substr(0, random() % bytes.size())) == fuzz::Outcome::refused);
    CHECK(fuzz::arrays(bytes + bytes) == fuzz::Outcome::refused);
    bytes[random() % 64] = static_cast<char>(random());
    CHECK_NOTHROW(fuzz::arrays(bytes));
  }
  const auto read_shape = [&](const std::string& shape) {
    write_bytes(dir / "a.npy", npy_with("{'descr': '<f4', 'fortran_order': False, 'shape': (" + shape + ")}"));
    return read_npy(dir / "a.npy");
  };
  CHECK_THROWS_WITH(read_shape("1000000000000,"), ContainsSubstring("shorter than its header says"));
  CHECK_THROWS_WITH(read_shape("4294967296, 4294967296, 0"), ContainsSubstring("shape is impossible"));
  CHECK_THROWS_WITH(read_shape(fmt::to_string(fmt::join(std::vector(65, 0), ","))), ContainsSubstring("64 dimensions"));
  CHECK_THROWS_WITH(read_shape(std::string(10'000, ' ')), ContainsSubstring("exceeds 10000 bytes"));
}

TEST_CASE("A mapped file feeds a loader without being read, and is never changed", "[files]") {
  const support::TempDir dir;
  const std::string header = fulmen::detail::npy_header_text(at::kFloat, {1 << 18, 1 << 10});
  write_bytes(dir / "large.npy", header);
  resize_file(dir / "large.npy", header.size() + (1 << 30));
  const std::int64_t before = fulmen::detail::resident_bytes().value_or(0);
  const Tensor rows = read_npy(dir / "large.npy", {.mapped = true});
  const TensorLoader loader{rows, {.batch_size = 4, .shuffle = true}};
  CHECK((*loader.begin()).equal(torch::zeros({4, 1024})));
  CHECK(fulmen::detail::resident_bytes().value_or(0) - before < 100 << 20);
  rows[0].fill_(1);
  CHECK(read_npy(dir / "large.npy", {.mapped = true})[0].sum().item<float>() == 0);
}

}  // namespace

}  // namespace arrays_test
