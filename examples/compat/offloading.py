"""Hold 24 ciphertexts in the memory of 4, first by hand and then with a budget."""

from setting_up import largest_error, make_context

cc, keys = make_context(__doc__, depth=4, batch=2)
rows = [cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext([n, 1])) for n in range(24)]
size = cc.GetCiphertextCacheResidentBytes() // len(rows)

for row in rows[4:]:
    row.Offload()
cc.TrimGPUMemoryPool()
print(f"in memory after offloading: {cc.GetCiphertextCacheResidentBytes() // size}")

cc.SetCiphertextCache(4 * size)
cc.PinCiphertext(total := rows[0].Clone())
for row in rows[1:]:
    cc.EvalAddInPlace(total, row)
print(f"in memory after using them all: {cc.GetCiphertextCacheResidentBytes() // size}")
print(f"largest error: {largest_error(cc, keys, total, [276, 24]):.1e}")
