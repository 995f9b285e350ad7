// Functions from asmjit's compiler and from Xbyak, committed with nothing but their bounds. Each
// calls back, once to return and once to throw. With the argument "bare" they get no tables.
#include <asmjit/x86.h>
#include <backstair/jit.h>
#include <xbyak/xbyak.h>
#include <xbyak/xbyak_util.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

using Callback = long (*)(long);
using Function = long (*)(Callback, long);

static bks_jit *jit;
static uint32_t flags = BKS_REGION_DERIVE_FRAMES;

static Function commit(const char *name, void *code, size_t size) {
    bks_region region;
    bks_description about = {};
    about.size = sizeof about;
    about.name = name;
    about.flags = flags;
    bks_error error;
    if (bks_jit_adopt(jit, code, size, &region, &error) != BKS_OK ||
        bks_jit_commit(jit, &region, &about, 1, &error) != BKS_OK) {
        puts(error.message);
        exit(1);
    }
    return reinterpret_cast<Function>(code);
}

// Enough values live across the call to need every preserved register, a switch whose table lies in
// the function, a constant pool, and stack with the given alignment.
static Function compile(const char *name, uint32_t alignment, bool keeps_frame_pointer) {
    using namespace asmjit;
    static JitRuntime runtime;
    CodeHolder holder;
    holder.init(runtime.environment());
    x86::Compiler cc(&holder);
    FuncNode *node = cc.addFunc(FuncSignatureT<long, void *, long>());
    if (keeps_frame_pointer)
        node->frame().setPreservedFP();
    x86::Gp callback = cc.newIntPtr(), argument = cc.newInt64(), sum = cc.newInt64();
    node->setArg(0, callback);
    node->setArg(1, argument);
    std::vector<x86::Gp> live;
    for (int i = 0; i < 10; i++) {
        live.push_back(cc.newInt64());
        cc.lea(live.back(), x86::ptr(argument, i));
    }
    cc.mov(cc.newStack(64, alignment), argument);
    Label table = cc.newLabel(), done = cc.newLabel(), cases[] = {cc.newLabel(), cc.newLabel()};
    x86::Gp target = cc.newIntPtr(), index = cc.newInt64();
    cc.mov(index, argument);
    cc.and_(index, 1);
    cc.lea(target, x86::ptr(table));
    cc.movsxd(index, x86::dword_ptr(target, index, 2));
    cc.add(target, index);
    JumpAnnotation *annotation = cc.newJumpAnnotation();
    for (const Label &label : cases)
        annotation->addLabel(label);
    cc.jmp(target, annotation);
    for (const Label &label : cases) {
        cc.bind(label);
        InvokeNode *call;
        cc.invoke(&call, callback, FuncSignatureT<long, long>());
        call->setArg(0, argument);
        call->setRet(0, sum);
        cc.jmp(done);
    }
    cc.bind(done);
    cc.add(sum, cc.newInt64Const(ConstPoolScope::kLocal, 0x5858585850c3));
    for (const x86::Gp &value : live)
        cc.add(sum, value);
    cc.ret(sum);
    cc.endFunc();
    cc.bind(table);
    for (const Label &label : cases)
        cc.embedLabelDelta(label, table, 4);
    void *code = nullptr;
    if (cc.finalize() || runtime.add(&code, &holder))
        exit(1);
    return commit(name, code, holder.codeSize());
}

struct WithStackFrame : Xbyak::CodeGenerator {
    WithStackFrame() {
        Xbyak::util::StackFrame frame(this, 2, 10, 40);
        for (int i = 0; i < 10; i++)
            mov(frame.t[i], i);
        mov(rax, frame.p[0]);
        mov(rdi, frame.p[1]);
        call(rax);
    }
};

// An early exit, a local helper, a loop that pushes, data between the blocks, and two epilogues.
struct ByHand : Xbyak::CodeGenerator {
    ByHand() {
        Xbyak::Label work, helper, again, odd, table, even;
        test(rdi, rdi);
        jnz(work);
        ret();
        L(work);
        push(rbp);
        mov(rbp, rsp);
        push(r12);
        push(rbx);
        mov(r12, rdi);
        mov(rbx, rsi);
        mov(ecx, 4);
        L(again);
        push(rcx);
        dec(ecx);
        jnz(again);
        call(helper);
        and_(ebx, 1);
        lea(rcx, ptr[rip + table]);
        jmp(ptr[rcx + rbx * 8]);
        L(table);
        putL(even);
        putL(odd);
        for (Xbyak::Label *label : {&even, &odd}) {
            L(*label);
            lea(rsp, ptr[rbp - 16]);
            pop(rbx);
            pop(r12);
            pop(rbp);
            ret();
        }
        L(helper);
        sub(rsp, 8);
        mov(rdi, rbx);
        call(r12);
        add(rsp, 8);
        ret();
    }
};

template <typename Generator> static Function assemble(const char *name) {
    static Generator generator;
    generator.ready();
    return commit(name, const_cast<uint8_t *>(generator.getCode()), generator.getSize());
}

extern "C" __attribute__((noinline)) long called_back(long argument) {
    if (argument < 0)
        throw argument;
    return argument;
}

// The catching frame's own values are in preserved registers, which the throw must restore.
extern "C" __attribute__((noinline)) bool catches(Function function, long a, long b, long c) {
    try {
        function(called_back, -1);
    } catch (long thrown) {
        return thrown == -1 && a == 11 && b == 22 && c == 33;
    }
    return false;
}

// NOLINTNEXTLINE(bugprone-exception-escape): without tables, the throw must end the program
int main(int argc, char **argv) {
    bks_jit_options options = {};
    options.size = sizeof options;
    options.diagnostic = [](void *, const char *message) { puts(message); };
    bool throws = argc > 1 && !strcmp(argv[1], "throw");
    if (!strcmp(argv[argc - 1], "bare"))
        flags = 0;
    if (bks_jit_create(&options, &jit, nullptr) != BKS_OK)
        return 1;
    const Function functions[] = {
        compile("asmjit_plain", 8, false),       compile("asmjit_chained", 8, true),
        compile("asmjit_aligned", 64, false),    compile("asmjit_aligned_chained", 64, true),
        assemble<WithStackFrame>("xbyak_frame"), assemble<ByHand>("xbyak_by_hand")};
    volatile long unit = 11;
    int caught = 0;
    for (Function function : functions) {
        function(called_back, 2);
        function(called_back, 3);
        caught += throws && catches(function, unit, 2 * unit, 3 * unit);
    }
    printf("finished, caught %d\n", caught);
    bks_jit_destroy(jit);
}
