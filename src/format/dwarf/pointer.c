/* DW_EH_PE pointer encodings. */
#include "format/dwarf/cfi.h"
#include "format/dwarf/constants.h"

size_t bks_encoded_size(uint8_t encoding) {
    switch (encoding & DW_EH_PE_FORMAT_MASK) {
    case DW_EH_PE_udata2:
    case DW_EH_PE_sdata2:
        return 2;
    case DW_EH_PE_udata4:
    case DW_EH_PE_sdata4:
        return 4;
    case DW_EH_PE_absptr:
    case DW_EH_PE_signed:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return 8;
    default:
        return 0;
    }
}

static uint64_t read_value(bks_reader *reader, uint8_t encoding) {
    switch (encoding & DW_EH_PE_FORMAT_MASK) {
    case DW_EH_PE_sdata4:
        return (uint64_t)(int32_t)bks_read_u32(reader);
    case DW_EH_PE_udata4:
        return bks_read_u32(reader);
    case DW_EH_PE_sdata2:
        return (uint64_t)(int16_t)bks_read_u16(reader);
    case DW_EH_PE_udata2:
        return bks_read_u16(reader);
    case DW_EH_PE_uleb128:
        return bks_read_uleb(reader);
    case DW_EH_PE_sleb128:
        return (uint64_t)bks_read_sleb(reader);
    default:
        reader->failed |= bks_encoded_size(encoding) != 8;
        return bks_read_u64(reader);
    }
}

uint64_t bks_read_encoded(bks_reader *reader, uint8_t encoding, const bks_pointer_bases *bases) {
    uint64_t here = bases->here + reader->position;
    uint64_t base = 0;
    switch (encoding & DW_EH_PE_BASE_MASK) {
    case DW_EH_PE_absptr:
        break;
    case DW_EH_PE_pcrel:
        base = here;
        break;
    case DW_EH_PE_textrel:
        base = bases->text;
        break;
    case DW_EH_PE_datarel:
        base = bases->data;
        break;
    case DW_EH_PE_funcrel:
        base = bases->function;
        break;
    case DW_EH_PE_aligned:
        bks_reader_skip(reader, bks_align_up(here, 8) - here);
        break;
    default:
        reader->failed = true;
    }
    return base + read_value(reader, encoding);
}

uint64_t bks_cfi_read_address(const bks_cfi *cfi, const bks_fde *fde, bks_reader *reader,
                              uint64_t offset) {
    const bks_pointer_bases bases = {cfi->section.address + offset, cfi->text_base, cfi->data_base,
                                     fde->start};
    uint64_t address = bks_read_encoded(reader, fde->cie.fde_encoding, &bases);
    if ((fde->cie.fde_encoding & DW_EH_PE_indirect) && !reader->failed)
        reader->failed = bks_memory_read(cfi->memory, address, &address, sizeof address) != BKS_OK;
    return cfi->is_debug_frame ? address + cfi->bias : address;
}
