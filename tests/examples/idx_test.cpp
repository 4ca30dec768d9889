#include "support/pch.hpp"

#include "../../examples/support/fashion_mnist.hpp"
#include "support/files.hpp"
#include "support/temp_dir.hpp"

namespace idx_test {

namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Shape = std::vector<std::int64_t>;

std::string idx(const Shape& shape, const std::string& values) {
  std::string bytes{0, 0, 8, static_cast<char>(shape.size())};
  for (const auto size : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + values;
}

std::string random_bytes(std::size_t count, std::mt19937& random) {
  std::string bytes(count, '\0');
  for (auto& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

fs::path write_plain(const fs::path& path, const std::string& bytes) {
  support::write_bytes(path, bytes);
  return path;
}

fs::path write_gzipped(const fs::path& path, const std::string& bytes) {
  auto* file = gzopen(path.c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return path;
}

std::string values_of(const examples::IdxArray& array) { return {array.values.begin(), array.values.end()}; }

template <class Read>
std::string refusal(Read read, const fs::path& path) {
  try {
    read(path);
  } catch (const fulmen::IoError& error) {
    return error.what();
  }
  return "accepted";
}

/// Three training rows, gzipped, and two plain test rows.
struct SmallDataSet {
  support::TempDir folder;
  fs::path train_images =
      write_gzipped(folder / "train-images-idx3-ubyte.gz",
                    idx({3, 28, 28}, std::string(784, 0) + std::string(784, 51) + std::string(784, '\xff')));
  fs::path train_labels = write_gzipped(folder / "train-labels-idx1-ubyte.gz", idx({3}, {9, 0, 4}));
  fs::path test_images = write_plain(folder / "t10k-images-idx3-ubyte", idx({2, 28, 28}, std::string(1568, 102)));
  fs::path test_labels = write_plain(folder / "t10k-labels-idx1-ubyte", idx({2}, {1, 2}));

  std::string problem() const { return refusal(examples::load_fashion_mnist, folder.path()); }
};

void exchange_files(const fs::path& one, const fs::path& other) {
  const auto first = support::read_bytes(one);
  write_plain(one, support::read_bytes(other));
  write_plain(other, first);
}

}  // namespace

TEST_CASE("Fashion-MNIST loads as scaled rows and labels", "[examples]") {
  const SmallDataSet files;
  const auto [train, test] = examples::load_fashion_mnist(files.folder.path());
  CHECK(train.images.scalar_type() == torch::kFloat32);
  CHECK(train.labels.scalar_type() == torch::kInt64);
  CHECK(train.images.equal(torch::tensor({0.0F, 0.2F, 1.0F}).unsqueeze(1).expand({3, 784})));
  CHECK(train.labels.equal(torch::tensor({9, 0, 4})));
  CHECK(test.images.equal(torch::full({2, 784}, 0.4F)));
  CHECK(test.labels.equal(torch::tensor({1, 2})));
}

TEST_CASE("A wrong Fashion-MNIST file is named", "[examples]") {
  const SmallDataSet files;
  const auto expect = [&](const fs::path& file, const std::string& cause) {
    CHECK_THAT(files.problem(), ContainsSubstring(file.filename().string()) && ContainsSubstring(cause));
  };
  SECTION("missing") {
    fs::remove(files.test_labels);
    expect(files.test_labels, "not found");
  }
  SECTION("a folder") {
    fs::remove(files.test_labels);
    fs::create_directory(files.test_labels);
    expect(files.test_labels, "directory");
  }
  SECTION("truncated") {
    fs::resize_file(files.train_images, fs::file_size(files.train_images) / 2);
    expect(files.train_images, "truncated");
  }
  SECTION("labels for images") {
    exchange_files(files.train_images, files.train_labels);
    expect(files.train_images, "expected 28 x 28 images");
  }
  SECTION("images for labels") {
    write_plain(files.test_labels, support::read_bytes(files.test_images));
    expect(files.test_labels, "expected labels");
  }
  SECTION("the other split's labels") {
    exchange_files(files.train_labels, files.test_labels);
    expect(files.train_labels, "2 labels, but train-images-idx3-ubyte.gz has 3 images");
  }
  SECTION("the whole other split") {
    exchange_files(files.train_labels, files.test_labels);
    exchange_files(files.train_images, files.test_images);
    expect(files.train_images, "splits swapped");
  }
  SECTION("a label out of range") {
    write_plain(files.test_labels, idx({2}, {1, 10}));
    expect(files.test_labels, "from 0 to 9, got 10");
  }
  SECTION("no rows") {
    write_plain(files.test_images, idx({0, 28, 28}, ""));
    expect(files.test_images, "[0, 28, 28]");
  }
}

TEST_CASE("An IDX header is not believed", "[examples]") {
  const support::TempDir folder;
  const auto problem = [&](const std::string& bytes) {
    return refusal(examples::read_idx, write_plain(folder / "file", bytes));
  };
  CHECK_THAT(problem("<html>Not Found</html>"), ContainsSubstring("not an IDX file"));
  CHECK_THAT(problem(idx({}, "a")), ContainsSubstring("not an IDX file"));
  CHECK_THAT(problem(idx({1 << 30, 0xffffffff, 0xffffffff}, "a")), ContainsSubstring("limit"));
  CHECK_THAT(problem(idx({1 << 30}, "a")), ContainsSubstring("truncated"));
  CHECK_THAT(problem(idx({1}, "ab")), ContainsSubstring("longer than its header"));
}

TEST_CASE("An IDX file of several megabytes is read whole", "[examples]") {
  const support::TempDir folder;
  std::mt19937 random{1};
  const auto values = random_bytes(2'500'000, random);
  const auto array = examples::read_idx(write_gzipped(folder / "file", idx({2500, 1000}, values)));
  CHECK((values_of(array) == values));
}

TEST_CASE("Random IDX files round-trip, and damage never passes for other data", "[examples]") {
  const support::TempDir folder;
  const auto path = folder / "file";
  std::mt19937 random{2017};
  for (int trial = 0; trial < 400; ++trial) {
    CAPTURE(trial);
    Shape shape(1 + random() % 3);
    for (auto& size : shape) size = static_cast<std::int64_t>(1 + random() % 30);
    const auto values = random_bytes(c10::multiply_integers(shape), random);
    const bool gzipped = trial % 2 == 0;
    auto bytes = support::read_bytes((gzipped ? write_gzipped : write_plain)(path, idx(shape, values)));

    const auto array = examples::read_idx(path);
    REQUIRE(array.shape == shape);
    REQUIRE(values_of(array) == values);

    write_plain(path, bytes.substr(0, random() % bytes.size()));
    REQUIRE_THAT(refusal(examples::read_idx, path), ContainsSubstring("file: "));

    // A plain file has no checksum, so only damage to its header can be seen.
    auto& victim = bytes[random() % (gzipped ? bytes.size() : bytes.size() - values.size())];
    victim = static_cast<char>(victim ^ (1 + random() % 255));
    if (refusal(examples::read_idx, write_plain(path, bytes)) == "accepted") {
      REQUIRE(values_of(examples::read_idx(path)) == values);
    }
  }
}

}  // namespace idx_test
