#include "support/pch.hpp"

#include <catch2/catch_test_macros.hpp>

#include <fulmen/base/type_name.hpp>

namespace type_name_test {

namespace {

using fulmen::detail::bare_name;

namespace mine {
template <class T>
struct Keeper {};
}  // namespace mine

TEST_CASE("A callback's default key is the same under GCC and Clang", "[core]") {
  struct Local {};
  CHECK(bare_name(fulmen::detail::type_name<Local>()) == "Local");
  CHECK(bare_name(fulmen::detail::type_name<mine::Keeper<mine::Keeper<long>>>()) == "Keeper");
  // As GCC and as Clang spell them.
  CHECK(bare_name("a::{anonymous}::Keeper<long int>") == "Keeper");
  CHECK(bare_name("a::(anonymous namespace)::Keeper<long>") == "Keeper");
  CHECK(bare_name("train<std::vector<int> >(const std::string&)::Local") == "Local");
}

}  // namespace

}  // namespace type_name_test
