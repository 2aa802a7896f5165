#ifndef KC_OPERANDS_H
#define KC_OPERANDS_H

/* Selects a product's contract: whether it rounds both sides to BF16. */
typedef enum { KC_FP32_OPERANDS, KC_BF16_OPERANDS } kc_operands;

#endif
