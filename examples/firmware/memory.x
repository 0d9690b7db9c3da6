/* Roomier than the goals, so that a build which misses one can still say by how much. */
MEMORY
{
    FLASH : ORIGIN = 0x00000000, LENGTH = 128K
    RAM : ORIGIN = 0x20000000, LENGTH = 64K
}
