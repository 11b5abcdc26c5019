/* An intrusive doubly linked list. An unlinked node points to itself, so removing it is safe. */
#ifndef WEFT_BASE_LIST_H
#define WEFT_BASE_LIST_H

#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

struct list {
	struct list *next;
	struct list *prev;
};

static inline void list_init(struct list *list)
{
	list->next = list;
	list->prev = list;
}

static inline bool list_empty(const struct list *list)
{
	return list->next == list;
}

static inline bool list_linked(const struct list *node)
{
	return node->next != node;
}

/* Add @p node at the tail. If @p list is another node, this inserts @p node before that one. */
static inline void list_append(struct list *list, struct list *node)
{
	node->next = list;
	node->prev = list->prev;
	list->prev->next = node;
	list->prev = node;
}

/* Append @p node, unless it is already on a list. */
static inline void list_enlist(struct list *list, struct list *node)
{
	if (!list_linked(node))
		list_append(list, node);
}

static inline void list_remove(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

/* Initialise @p to with all the nodes of @p from, which becomes empty. */
static inline void list_take_all(struct list *to, struct list *from)
{
	list_append(from, to);
	list_remove(from);
}

/* The length of @p list, or @p most if it is longer. */
static inline uint32_t list_count(const struct list *list, uint32_t most)
{
	uint32_t count = 0;

	for (const struct list *node = list->next; node != list && count < most; node = node->next)
		count++;
	return count;
}

#define LIST_FIRST_OF(list, type, member) CONTAINER_OF((list)->next, type, member)

static inline void list_prepend(struct list *list, struct list *node)
{
	list_append(list->next, node);
}

/* Move every node of @p from to the end of @p to, which leaves @p from empty. */
static inline void list_splice(struct list *to, struct list *from)
{
	if (list_empty(from))
		return;
	from->next->prev = to->prev;
	to->prev->next = from->next;
	from->prev->next = to;
	to->prev = from->prev;
	list_init(from);
}

/* Remove and return the first node of a list that is not empty. */
static inline struct list *list_pop(struct list *list)
{
	struct list *const node = list->next;

	list_remove(node);
	return node;
}

/* Remove the first node and return the object that holds it, or NULL if the list is empty. */
#define LIST_POP_OF(list, type, member)                                                            \
	(list_empty(list) ? NULL : CONTAINER_OF(list_pop(list), type, member))

/* Iterate over a list. The loop's body may remove @p node, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the macro declares @p node */
#define list_for_each(node, head)                                                                  \
	for (struct list *node = (head)->next, *node##_next = node->next; node != (head);          \
	     node = node##_next, node##_next = node->next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
