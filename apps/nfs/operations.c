/* The XDR formats and reply sizes of NFS's procedures and operations; see binding.h. */
#include "base/compiler.h"
#include "nfs/binding.h"

#define PATH_BYTES   4100U
#define NFS3_BYTES   280U /* upper bound of an NFSv3 result without data, path or list */
#define ACL_BYTES    (60U << 10)
#define DENIED_BYTES 1056U /* a LOCK4denied result, with the longest lock owner */
/* margin, as servers differ in which bytes they count toward a limit */
#define SLACK_BYTES 1024U

#define ATTRIBUTES "b o"
#define CHANGE     "20"
#define DELEGATION "(|32 o|44 o|(|4|4||||||)|32 o|44 o)"

static const struct operation unknown = {NULL, NULL, UNBOUNDED};

/* The procedures of RFC 1813. */
const struct operation *nfs3_procedure(uint32_t number)
{
	static const struct operation plain = {"", "", NFS3_BYTES};
	static const struct operation procedures[] = {
		[5] /* READLINK */ = {"", "(|84) D", NFS3_BYTES + PATH_BYTES},
		[6] /* READ */ = {"o 8 C", "(|84) 8 D", NFS3_BYTES},
		[7] /* WRITE */ = {"o 16 D", "", NFS3_BYTES},
		[10] /* SYMLINK */ = {"o o (|4)(|4)(|4)(|8)(||8)(||8) D", "", NFS3_BYTES},
		[16] /* READDIR */ = {"o 16 C", "", SLACK_BYTES},
		[17] /* READDIRPLUS */ = {"o 20 C", "", SLACK_BYTES},
	};

	return number < ARRAY_SIZE(procedures) && procedures[number].arguments != NULL
	               ? &procedures[number]
	               : &plain;
}

const struct operation *nfsacl3_procedure(uint32_t number)
{
	static const struct operation procedures[] = {
		[0] /* NULL */ = {"", "", 0},
		[1] /* GETACL */ = {"", "", ACL_BYTES},
		[2] /* SETACL */ = {"", "", NFS3_BYTES},
	};

	return number < ARRAY_SIZE(procedures) ? &procedures[number] : &unknown;
}

/* The operations of RFC 7530, 8881, 7862 and 8276. Unlisted ones get the largest reply buffer. */
const struct operation *nfs4_operation(uint32_t number)
{
	static const struct operation operations[] = {
		[3] /* ACCESS */ = {"4", "8", 8},
		[4] /* CLOSE */ = {"20", "16", 16},
		[5] /* COMMIT */ = {"12", "8", 8},
		[6] /* CREATE */ = {"(|||8|8|D||||) o " ATTRIBUTES, CHANGE " b", 64},
		[7] /* DELEGPURGE */ = {"8", "", 0},
		[8] /* DELEGRETURN */ = {"16", "", 0},
		[9] /* GETATTR */ = {"A", ATTRIBUTES, 32},
		[10] /* GETFH */ = {"", "o", 132},
		[11] /* LINK */ = {"o", CHANGE, 20},
		[12] /* LOCK */ = {"24 (20|32 o)", "16", DENIED_BYTES},
		[13] /* LOCKT */ = {"28 o", "", DENIED_BYTES},
		[14] /* LOCKU */ = {"40", "16", 16},
		[15] /* LOOKUP */ = {"o", "", 0},
		[16] /* LOOKUPP */ = {"", "", 0},
		[17] /* NVERIFY */ = {ATTRIBUTES, "", 0},
		[18] /* OPEN */ = {"20 o (|(" ATTRIBUTES "|" ATTRIBUTES "|8|8 " ATTRIBUTES
	                           ")) (o|4|16 o|o||16|)",
	                           "40 b " DELEGATION, 1152},
		[19] /* OPENATTR */ = {"4", "", 0},
		[20] /* OPEN_CONFIRM */ = {"20", "16", 16},
		[21] /* OPEN_DOWNGRADE */ = {"28", "16", 16},
		[22] /* PUTFH */ = {"o", "", 0},
		[23] /* PUTPUBFH */ = {"", "", 0},
		[24] /* PUTROOTFH */ = {"", "", 0},
		[25] /* READ */ = {"24 C", "4 D", 8},
		[26] /* READDIR */ = {"20 C b", "8 [8 o " ATTRIBUTES "] 4", SLACK_BYTES},
		[27] /* READLINK */ = {"", "D", PATH_BYTES},
		[28] /* REMOVE */ = {"o", CHANGE, 20},
		[29] /* RENAME */ = {"o o", CHANGE " " CHANGE, 40},
		[30] /* RENEW */ = {"8", "", 0},
		[31] /* RESTOREFH */ = {"", "", 0},
		[32] /* SAVEFH */ = {"", "", 0},
		[34] /* SETATTR */ = {"16 " ATTRIBUTES, "b", 32},
		[36] /* SETCLIENTID_CONFIRM */ = {"16", "", 0},
		[37] /* VERIFY */ = {ATTRIBUTES, "", 0},
		[38] /* WRITE */ = {"28 D", "16", 16},
		[39] /* RELEASE_LOCKOWNER */ = {"8 o", "", 0},
		[41] /* BIND_CONN_TO_SESSION */ = {"24", "24", 24},
		[44] /* DESTROY_SESSION */ = {"16", "", 0},
		[45] /* FREE_STATEID */ = {"16", "", 0},
		[47] /* GETDEVICEINFO */ = {"20 C b", "4 o b", SLACK_BYTES},
		[50] /* LAYOUTGET */ = {"52 C", NULL, SLACK_BYTES},
		[53] /* SEQUENCE */ = {"32", "36", 36},
		[57] /* DESTROY_CLIENTID */ = {"8", "", 0},
		[58] /* RECLAIM_COMPLETE */ = {"4", "", 0},
		[59] /* ALLOCATE */ = {"32", "", 0},
		[62] /* DEALLOCATE */ = {"32", "", 0},
		[68] /* READ_PLUS */ = {"24 C", NULL, 4 * SLACK_BYTES},
		[69] /* SEEK */ = {"28", "12", 12},
		[71] /* CLONE */ = {"56", "", 0},
		[72] /* GETXATTR */ = {"o", "o", UNBOUNDED},
		[73] /* SETXATTR */ = {"4 o o", CHANGE, 20},
		[74] /* LISTXATTRS */ = {"8 C", NULL, SLACK_BYTES},
		[75] /* REMOVEXATTR */ = {"o", CHANGE, 20},
	};

	return number < ARRAY_SIZE(operations) && operations[number].arguments != NULL
	               ? &operations[number]
	               : &unknown;
}
