#include <llvm/DebugInfo/DWARF/DWARFContext.h>
#include <llvm/DebugInfo/DWARF/DWARFDebugLine.h>
#include <llvm/Object/ObjectFile.h>

#include "link.h"

void bks_llvm_read_lines(const void *object, size_t size, bks_llvm_line_visitor *visit,
                         void *context) {
    /* Broken DWARF costs its lines, and is no reason to print or to refuse the code. */
    const auto ignore = [](llvm::Error error) { llvm::consumeError(std::move(error)); };
    auto file = llvm::object::ObjectFile::createObjectFile(
        llvm::MemoryBufferRef({static_cast<const char *>(object), size}, ""));
    if (!file)
        return ignore(file.takeError());
    auto dwarf = llvm::DWARFContext::create(
        **file, llvm::DWARFContext::ProcessDebugRelocations::Process, nullptr, "", ignore, ignore);
    for (const auto &unit : dwarf->compile_units()) {
        const llvm::DWARFDebugLine::LineTable *table = dwarf->getLineTableForUnit(unit.get());
        if (!table)
            continue;
        const char *folder = unit->getCompilationDir();
        std::string path;
        int path_index = -1;
        for (const llvm::DWARFDebugLine::Row &row : table->Rows) {
            if (std::exchange(path_index, row.File) != row.File &&
                !table->getFileNameByIndex(
                    row.File, folder ? folder : "",
                    llvm::DILineInfoSpecifier::FileLineInfoKind::AbsoluteFilePath, path))
                path.clear();
            visit(context, row.Address.Address, path.c_str(), row.EndSequence ? 0 : row.Line);
        }
    }
}
