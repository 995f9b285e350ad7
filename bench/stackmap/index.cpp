// Parsing, indexing and lookup from 1,000 to 1,000,000 records, beside LLVM's StackMapParser.
#include <backstair/stackmap.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Object/StackMapParser.h>

#include <random>

#include "format/stackmap/layout.h"
#include "rounds.h"

namespace {

#if LLVM_VERSION_MAJOR >= 18
using their_parser = llvm::StackMapParser<llvm::endianness::little>;
#else
using their_parser = llvm::StackMapParser<llvm::support::little>;
#endif

constexpr uint32_t per_function = 10, stride = 23;
constexpr uint64_t code = 0x10000000;
volatile uint64_t sink;

template <typename T> void append(std::vector<uint8_t> &bytes, const T &value) {
    const auto *first = reinterpret_cast<const uint8_t *>(&value);
    bytes.insert(bytes.end(), first, first + sizeof value);
}

// Statepoints with four roots, under the one ID that LLVM gives them all or else each its own.
std::vector<uint8_t> generate(uint32_t count, bool own_ids) {
    std::vector<uint8_t> bytes;
    append(bytes, bks_raw_table{BKS_STACK_MAP_VERSION, {}, count / per_function, 0, count});
    for (uint64_t i = 0; i < count; i += per_function)
        append(bytes, bks_raw_function{code + i * stride, 40, per_function});
    for (uint32_t i = 0; i < count; i++) {
        append(bytes, bks_raw_record{own_ids ? i : 0xabcdef00, i % per_function * stride, 0, 11});
        for (int k = 0; k < 11; k++)
            append(bytes,
                   k < 3 ? bks_raw_location{BKS_LOCATION_CONSTANT, 0, 8, 0, 0, 0}
                         : bks_raw_location{BKS_LOCATION_INDIRECT, 0, 8, 7, 0, (k - 3) / 2 * 8});
        append(bytes, uint32_t{0});
        append(bytes, uint64_t{0});
    }
    return bytes;
}

bks_stack_map *parse(const std::vector<uint8_t> &bytes) {
    bks_stack_map *map = nullptr;
    bks_error error;
    require(bks_stack_map_parse(bytes.data(), bytes.size(), BKS_ARCH_X86_64, &map, &error) ==
                BKS_OK,
            error.message);
    return map;
}

void parse_and_index_theirs(const std::vector<uint8_t> &bytes) {
    const their_parser parser(bytes);
    llvm::DenseMap<uint64_t, unsigned> by_address(parser.getNumRecords());
    llvm::DenseMap<uint64_t, llvm::SmallVector<unsigned, 1>> by_id;
    unsigned index = 0;
    for (const auto &function : parser.functions()) {
        for (uint64_t left = function.getRecordCount(); left; left--, index++) {
            auto record = parser.getRecord(index);
            by_address[function.getFunctionAddress() + record.getInstructionOffset()] = index;
            by_id[record.getID()].push_back(index);
        }
    }
    sink = by_address.size() + by_id.size();
}

void time_parsing(uint32_t count, bool own_ids) {
    auto bytes = generate(count, own_ids);
    auto best = best_of(static_cast<int>(3 + 300000 / count), count,
                        {[&] { bks_stack_map_destroy(parse(bytes)); },
                         [&] { sink = their_parser(bytes).getNumRecords(); },
                         [&] { parse_and_index_theirs(bytes); }});
    std::printf("%8u  %-6s  %8.1f  %14.1f  %18.1f\n", count, own_ids ? "own" : "shared", best[0],
                best[1], best[2]);
}

void time_lookups(uint32_t count) {
    constexpr size_t lookups = 1000000;
    auto bytes = generate(count, true);
    bks_stack_map *map = parse(bytes);
    std::mt19937_64 random(count);
    std::vector<uint64_t> any(lookups);
    std::vector<uint64_t> hot(lookups);
    for (auto &index : any)
        index = random() % count;
    for (auto &index : hot)
        index = any[random() % 1000];
    auto by_address = [&](const std::vector<uint64_t> &order) {
        for (uint64_t index : order)
            require(bks_site_at_address(map, code + index * stride, nullptr), "no such address");
    };
    auto by_id = [&](const std::vector<uint64_t> &order) {
        for (uint64_t index : order)
            require(bks_stack_map_find_site(map, index, nullptr), "no such ID");
    };
    auto best = best_of(5, lookups,
                        {[&] { by_address(hot); }, [&] { by_id(hot); }, [&] { by_address(any); },
                         [&] { by_id(any); }});
    std::printf("%8u  %12.1f  %7.1f  %12.1f  %7.1f\n", count, best[0], best[1], best[2], best[3]);
    bks_stack_map_destroy(map);
}

} // namespace

int main() {
    std::puts("ns a record\n records  IDs         ours  StackMapParser  with two DenseMaps");
    for (uint32_t count : {1000U, 100000U, 1000000U})
        for (bool own_ids : {false, true})
            time_parsing(count, own_ids);
    std::puts("\nns a lookup, among 1,000 hot records and among all\n"
              " records  hot: address       ID  all: address       ID");
    for (uint32_t count : {1000U, 10000U, 100000U, 1000000U})
        time_lookups(count);
}
